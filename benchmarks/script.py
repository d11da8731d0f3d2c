"""The script that a user would write to fit, project and recover faces without streampca."""

import sys

import h5py
import numpy as np
from sklearn.decomposition import PCA

if __name__ == "__main__":
    faces_path, k, scores_path, recovered_path = sys.argv[1:]
    with h5py.File(faces_path) as file:
        faces = file["X"][:].astype(np.float32)
    pca = PCA(int(k), svd_solver="covariance_eigh", copy=False)
    scores = pca.fit_transform(faces)
    del faces
    with h5py.File(scores_path, "w") as file:
        file["scores"] = scores
    recovered = pca.inverse_transform(scores)
    np.rint(recovered, out=recovered).clip(0, 255, out=recovered)
    with h5py.File(recovered_path, "w") as file:
        file["recovered"] = recovered.astype(np.uint8)
