import numpy as np

RED, FAINT_RED, GREEN = (240, 100, 100), (170, 100, 100), (100, 240, 100)


def stripe(length=20, row=10, shape=(48, 70)):
    mask = np.zeros(shape, bool)
    mask[row : row + 3, 20 : 20 + length] = True
    return mask


def picture(seed, *marks, shape=(48, 70)):
    """Grey grain, with a colour on each mask."""
    rgb = np.random.default_rng(seed).integers(90, 130, (*shape, 1), np.uint8).repeat(3, axis=2)
    for colour, mask in marks:
        rgb[mask] = colour
    return rgb


def counted(rate):
    return rate["count"], rate["total"]
