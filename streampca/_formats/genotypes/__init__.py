"""Genotypes: PLINK, VCF-Zarr and scikit-allel."""
