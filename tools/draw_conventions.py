"""Draw the pictures in docs/resize.md and docs/lrn.md: python tools/draw_conventions.py"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import tfc
from tfc.nn import LRNConfig

DOCS = Path(__file__).resolve().parents[1] / "docs"

RESIZES = {
    "tensorflow": {"like": "tensorflow"},
    "tensorflow1": {"like": "tensorflow1"},
    "tensorflow1\nalign_corners": {"like": "tensorflow1", "align_corners": True},
    "pillow": {"like": "pillow"},
    "opencv": {"like": "opencv"},
    "torch": {"like": "torch"},
    "torch\nantialias": {"like": "torch", "antialias": True},
}
NORMS = {
    "cudnn, caffe, onnx\nn=4, alpha=1": LRNConfig(4, 1.0, 0.75, 1.0),
    "torch\nn=4, alpha=1": LRNConfig(4, 1.0, 0.75, 1.0, like="torch"),
    "any of those\nn=5, alpha=1": LRNConfig(5, 1.0, 0.75, 1.0),
    "from_tensorflow\ndepth_radius=2, alpha=1": LRNConfig.from_tensorflow(2, 1.0, 1.0, 0.75),
}


def draw_resize():
    y, x = np.mgrid[-1:1:240j, -1:1:240j]
    rings = (127.5 + 127.5 * np.cos(70 * (x * x + y * y))).astype("uint8")
    checks = np.uint8([[0, 255, 0], [255, 0, 255], [0, 255, 128]])
    jobs = [
        ("nearest\n3 to 8", checks, "nearest", 8),
        ("bilinear\n3 to 12", checks, "bilinear", 12),
        ("bilinear\n240 to 36", rings, "bilinear", 36),
    ]
    figure = Figure(figsize=(11, 4.7), layout="constrained")
    grid = figure.subplots(len(jobs), len(RESIZES) + 1, subplot_kw={"xticks": [], "yticks": []})
    for row, (label, image, method, size) in zip(grid, jobs, strict=True):
        row[0].set_ylabel(label)
        images = [image]
        for options in RESIZES.values():
            flags = {**options, "antialias": None} if method == "nearest" else options
            images.append(tfc.image.resize(image, (size, size), method, **flags))
        for axes, pixels in zip(row, images, strict=True):
            axes.imshow(pixels, cmap="gray", vmin=0, vmax=255)
    for axes, title in zip(grid[0], ["input", *RESIZES], strict=True):
        axes.set_title(title, fontsize=11)
    figure.savefig(DOCS / "resize.png", dpi=90)


def draw_lrn():
    x = np.ones((1, 1, 11), "f")
    x[..., 5] = 5
    figure = Figure(figsize=(11, 2.8), layout="constrained")
    row = figure.subplots(1, len(NORMS), sharey=True)
    for axes, (title, config) in zip(row, NORMS.items(), strict=True):
        before, after = config.window
        colours = ["C1" if c - before <= 5 <= c + after else "C0" for c in range(11)]
        axes.bar(range(11), (tfc.nn.lrn(x, config) / x)[0, 0], color=colours)
        axes.set(xlabel="channel", xticks=range(11))
        axes.set_title(title, fontsize=11)
    row[0].set_ylabel("y / x")
    figure.savefig(DOCS / "lrn.png", dpi=90)


if __name__ == "__main__":
    draw_resize()
    draw_lrn()
