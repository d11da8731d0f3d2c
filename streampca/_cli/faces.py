"""Draws the demo's synthetic faces from a seed. They are 32 × 32, grey, and of no real person.

A person is painted once, layer on layer, and then photographed in several lights. Shapes are
signed distances in pixels (negative inside), which gives smooth edges with no oversampling.
"""

import os
from dataclasses import dataclass

import h5py
import numpy as np

SIDE = 32
_PEOPLE, _PHOTOGRAPHS = 128, 12  # the people in a block, and the photographs of each
_PIXELS = np.arange(SIDE, dtype=np.float32) - (SIDE - 1) / 2


def write_faces(path: str | os.PathLike[str], count: int, seed: int = 0) -> None:
    """Write a new HDF5 file whose dataset "X" holds (count, 32, 32) bytes, a block at a time."""
    dice = _Dice(np.random.default_rng(seed))
    with h5py.File(path, "w-") as file:
        faces = file.create_dataset("X", (count, SIDE, SIDE), np.uint8)
        faces.attrs["description"] = "Synthetic faces drawn by streampca"
        for start in range(0, count, _PEOPLE * _PHOTOGRAPHS):
            people = _people(dice)
            block = np.concatenate([_photograph(*people, dice) for _ in range(_PHOTOGRAPHS)])
            faces[start : start + len(block)] = block[: count - start]


@dataclass(frozen=True)
class _Dice:
    """Draws one random number for each person.

    People run along the last axis, where NumPy is quickest.
    """

    rng: np.random.Generator

    def between(self, low: float, high: float) -> np.ndarray:
        return low + (high - low) * self.rng.random(_PEOPLE, np.float32)

    def chance(self, share: float) -> np.ndarray:
        return (self.between(0, 1) < share).astype(np.float32)


def _people(dice: _Dice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draw a block of people, without lighting.

    Return their brightness (y, x, person), the share of each pixel that is backdrop, and the slopes
    of the surface (2, y, x, person).
    """
    between, chance = dice.between, dice.chance
    zoom, tilt, turn = between(0.94, 1.06), between(-0.06, 0.06), between(-1.2, 1.2)
    across, down = _PIXELS[:, None] / zoom, _PIXELS[:, None, None] / zoom - between(0, 0.7)
    x, y = across + tilt * down, down - tilt * across
    skin, width, chin = between(0.42, 0.84), between(9.4, 11.2), between(12.4, 14.2)
    hair = between(0.03, 0.3) + chance(0.2) * between(0.15, 0.5)
    jaw = 1 - between(0.02, 0.25) * _ramp(y / 14) ** 2
    head = _oval(x / jaw, y, width, chin)
    long_hair, has_hair = chance(0.38), chance(0.94)
    crown = _oval(x, np.minimum(y + 2, 0), width + between(0.6, 2) + long_hair, between(12.6, 14.5))
    crown = has_hair * _fill(crown, 1.5) * _fill(y + 1 - long_hair * between(8, 22), 4)
    strands = hair * (1 + 0.14 * np.sin(x * between(18, 30) / (y + 32) + between(0, 6)))

    ears = _fill(_oval(abs(x + 0.3 * turn) - width, y - 1, 1.4, 2.7)) * (1 - long_hair)
    neck = _fill(abs(x) - 0.62 * width) * _ramp(y)
    shirt = _fill(between(16, 18) - 0.09 * np.minimum(x * x, 50) + 0.12 * abs(x) - y)
    # Features stand out from the head, so they move further than its outline when it turns.
    u = x - turn * _ramp(1 - (x / width) ** 2)
    face, relief = _features(u, y, skin, hair, 1 - long_hair, dice)
    parting = abs(u - between(-5, 5))
    hairline = between(-11, -7.5) + between(0, 0.4) * parting + 8 * _ramp(abs(x) / width) ** 8
    face += (strands - face) * has_hair * _fill(y - hairline, 1.8)

    picture, backdrop = np.zeros_like(x), np.ones_like(x)
    for cover, shade in [
        (crown, strands),
        (shirt, between(0.05, 0.7)),
        (neck, skin * 0.55),
        (ears, skin * 0.72),
        (_fill(head), face),
    ]:
        picture += (shade - picture) * cover
        backdrop *= 1 - cover
    slopes = np.clip([x / width + relief, y / chin], -1, 1)
    return picture * (1 - 0.24 * _ramp((slopes**2).sum(0)) ** 2), backdrop, slopes


def _features(
    x: np.ndarray,
    y: np.ndarray,
    skin: np.ndarray,
    hair: np.ndarray,
    shaves: np.ndarray,
    dice: _Dice,
) -> tuple[np.ndarray, np.ndarray]:
    """Draw the eyes, nose and mouth. Return the face's brightness and the nose's sideways slope."""
    between, chance = dice.between, dice.chance
    gap, eyes, nose = between(4.1, 4.9), between(-2, -1.3), between(3, 4.1)
    side, level = abs(x) - gap, y - eyes
    ridge = _glow(x / 1.7, (y - nose + 2) / 2.8)
    face = skin * (
        1
        + 0.1 * ridge
        + 0.07 * _glow(side / 3, (y - 3) / 2.2)
        - between(0.15, 0.35) * _glow(side / 3, (level + 0.2) / 1.9)
        - 0.45 * _glow((abs(x) - 1) / between(1, 1.6), (y - nose) / 0.8)
    )

    def paint(cover: np.ndarray, shade: np.ndarray | float) -> None:
        face[...] += (shade - face) * cover

    eye = _fill(_oval(side, level, 2.2, between(0.7, 1.25)))
    iris = _fill(_oval(abs(x - between(-0.4, 0.4)) - gap, level, 1.15, 1.4))
    paint(eye, (0.45 + 0.5 * skin) * (1 - 0.92 * iris))
    paint(0.6 * _fill(_oval(side, level + 1.1 - 0.18 * side**2, 2.5, 0.4)), 0.08)
    arch = level + between(2.5, 3.5) - between(0.02, 0.12) * side**2 + between(-0.15, 0.15) * side
    paint(0.85 * _fill(_oval(side, arch, 2.9, between(0.35, 0.8))), 0.6 * hair)

    lips, smile = nose + between(3.3, 4.1), between(-0.25, 1)
    beard = shaves * chance(0.25) * between(0.4, 0.9)
    paint(beard * _fill(nose + 3.8 - 0.05 * x**2 - y, 3), hair)
    paint(beard * _glow((x / 5.5) ** 2, y - nose - 1.7 - 0.05 * x**2), hair)
    bow, half = y - lips + smile * (0.09 * x**2 - 0.5), between(3.2, 4.2) + smile
    parted = chance(0.6) * _ramp(smile)
    paint(0.85 * _fill(_oval(x, bow, half, between(0.8, 1.4) + 0.9 * parted)), skin * 0.58)
    paint(0.8 * _fill(_oval(x, bow, half, 0.4 + 0.8 * parted)), skin * 0.2)
    paint(_ramp(3 * parted) * _fill(_oval(x, bow + 0.1, 0.72 * half, 0.1 + 0.8 * parted)), 0.95)

    lens = _oval(side, level - 0.2, gap - 0.8, between(2.3, 3.1))
    bridge = np.maximum(abs(level + 0.7) - 0.35, -lens)
    frames = _fill(np.minimum(abs(lens) - 0.4, bridge))
    paint(0.8 * chance(0.2) * np.maximum(frames, chance(0.15) * _fill(lens)), 0.06)
    return face, 0.9 * x * ridge


def _photograph(
    picture: np.ndarray, backdrop: np.ndarray, slopes: np.ndarray, dice: _Dice
) -> np.ndarray:
    """Return images (person, y, x) of bytes, each with a new random lamp and backdrop."""
    between = dice.between
    lamp = between(0.88, 1.08) + between(-0.35, 0.35) * slopes[0] + between(-0.2, 0.05) * slopes[1]
    grey = picture * lamp + backdrop * between(0.4, 0.8)
    return (255 * _ramp(grey)).astype(np.uint8).transpose(2, 0, 1)


def _oval(
    x: np.ndarray, y: np.ndarray, wide: np.ndarray | float, tall: np.ndarray | float
) -> np.ndarray:
    """Return the signed distance from an ellipse, to first order.

    It is the value of the ellipse's level function, divided by the length of its gradient.
    """
    x, y = x / wide, y / tall
    radius = np.sqrt(x * x + y * y) + 1e-6
    return (radius - 1) * radius / np.sqrt((x / wide) ** 2 + (y / tall) ** 2 + 1e-14)


def _fill(distance: np.ndarray, blur: float = 1.1) -> np.ndarray:
    return _ramp(0.5 - distance / blur)


def _glow(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    # The exponent is capped, since subnormal numbers are slow.
    return np.exp(-np.minimum(x * x + y * y, 20))


def _ramp(x: np.ndarray) -> np.ndarray:
    return np.clip(x, 0, 1)
