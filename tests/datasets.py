"""Small datasets on disk."""

from PIL import Image


def write_dataset(folder, pairs):
    """Writes (image, boolean mask) pairs as Imgs/0.png and GT/0.png, and so on."""
    for index, (image, mask) in enumerate(pairs):
        for name, array in (("Imgs", image), ("GT", mask.astype("uint8") * 255)):
            (folder / name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(array).save(folder / name / f"{index}.png")
    return folder
