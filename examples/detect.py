"""Classify a photo, or find the objects in it and draw their boxes, with your own frozen graph.

    python examples/detect.py mobilenet.pb photo.jpg --labels labels.txt --range -1 1
    python examples/detect.py ssd_inference_graph.pb photo.jpg --labels coco.txt --first-label 1
    python examples/detect.py mtcnn.pb photo.jpg --range 0 255 --bgr \\
        --set min_size=40 --set factor=0.7 --set "thresholds=[0.6, 0.7, 0.7]"

A graph is a detector if the name of an output has "box" in it. Boxes are (top, left, bottom, right)
in pixels or as fractions of the image. With --classifier, a second graph names what a box holds.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

import tfc

COLOURS = ["#ffd400", "#00e5ff", "#ff6ec7", "#7cfc00", "#ff9f40"]


def image_feed(model, pixels, args):
    """Return the name of the model's image input, and the pixels as that input wants them."""
    specs = [spec for name, spec in model.inputs.items() if name not in args.constants]
    if len(specs) != 1 or len(specs[0].shape or "NHWC") not in (3, 4):
        found = ", ".join(map(str, specs))
        sys.exit(f"expected one image input, found {found}; give the others with --set")
    name, dtype, shape = specs[0]
    shape = shape or (1, None, None, 3)
    height, width, channels = shape[-3:]
    if channels == 1:
        pixels = np.asarray(Image.fromarray(pixels).convert("L"))[..., None]
    elif args.bgr:
        pixels = pixels[..., ::-1]
    size = args.size or (height or pixels.shape[0], width or pixels.shape[1])
    pixels = tfc.image.resize(pixels, tuple(size), like="pillow")
    if dtype.is_floating:
        low, high = args.range
        pixels = low + tfc.image.to_float(pixels) * (high - low)
    return name, pixels[None] if len(shape) == 4 else pixels


def output_like(outputs, *words):
    """Return the output with the shortest name that holds one of the words, or None."""
    names = [name for name in outputs if any(word in name.lower() for word in words)]
    return outputs[min(names, key=len)] if names else None


def detections(outputs, fed_size, photo_size, threshold):
    """Yield (box in the photo's pixels, score, class or None) for each confident detection."""
    boxes = output_like(outputs, "box").reshape(-1, 4)
    scores, classes = output_like(outputs, "score", "prob"), output_like(outputs, "class")
    if boxes.size and boxes.max() > 2:  # Fractions may stick out a little, pixels are far larger.
        boxes = boxes / np.tile(fed_size, 2)
    for index, box in enumerate(np.clip(boxes, 0, 1) * np.tile(photo_size, 2)):
        score = 1.0 if scores is None else float(scores.flat[index])
        if score >= threshold and box[2] - box[0] >= 1 and box[3] - box[1] >= 1:
            number = None if classes is None else int(classes.flat[index])
            yield [round(float(edge)) for edge in box], score, number


def best_classes(outputs, count):
    """Return (class, score) pairs from the largest floating-point output."""
    scores = max(outputs.values(), key=lambda array: (array.dtype.kind == "f", array.size)).ravel()
    return [(int(index), float(scores[index])) for index in np.argsort(-scores)[:count]]


def draw(photo, box, text, colour):
    top, left, bottom, right = box
    pen = ImageDraw.Draw(photo)
    pen.rectangle((left, top, right, bottom), outline=colour, width=max(2, photo.width // 300))
    corner = (left + 2, max(top - 12, 0))
    pen.rectangle(pen.textbbox(corner, text), fill=colour)
    pen.text(corner, text, fill="black")


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", help="a frozen classifier or detector")
    parser.add_argument("photo")
    parser.add_argument("--out", default="detected.png", help="the picture to write")
    parser.add_argument("--labels", type=Path, help="the classes' names, one a line")
    parser.add_argument("--first-label", type=int, default=0, help="the first line's class")
    parser.add_argument("--classifier", help="a frozen graph that classifies each box")
    parser.add_argument("--threshold", type=float, default=0.5, help="the lowest score to draw")
    parser.add_argument("--size", type=int, nargs=2, metavar=("HEIGHT", "WIDTH"))
    parser.add_argument(
        "--range", type=float, nargs=2, default=(0, 1), help="black and white, for a float input"
    )
    parser.add_argument("--bgr", action="store_true", help="the model wants blue first")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=JSON")
    parser.add_argument("--device", help="cpu, gpu, gpu:1, ...")
    args = parser.parse_args()
    pairs = (setting.partition("=") for setting in args.set)
    args.constants = {name: json.loads(value) for name, _, value in pairs}
    return args


def main():
    args = parse_arguments()
    lines = args.labels.read_text("utf-8-sig").splitlines() if args.labels else []
    labels = dict(enumerate(lines, args.first_label))
    photo = ImageOps.exif_transpose(Image.open(args.photo)).convert("RGB")
    pixels = np.array(photo)

    with tfc.load(args.model, device=args.device) as model:
        name, fed = image_feed(model, pixels, args)
        outputs = model.run({name: fed, **args.constants})

    if output_like(outputs, "box") is None:
        best = [f"{labels.get(n, n)} {score:.2f}" for n, score in best_classes(outputs, 5)]
        print("\n".join(best))
        draw(photo, (0, 0, photo.height - 1, photo.width - 1), best[0], COLOURS[0])
    else:
        classifier = tfc.load(args.classifier, device=args.device) if args.classifier else None
        found = list(detections(outputs, fed.shape[-3:-1], pixels.shape[:2], args.threshold))
        for (top, left, bottom, right), score, number in found:
            if classifier is not None:
                name, crop = image_feed(classifier, pixels[top:bottom, left:right], args)
                [(number, score)] = best_classes(classifier.run({name: crop}), 1)
            text = f"{'object' if number is None else labels.get(number, number)} {score:.2f}"
            print(f"{text} at top {top}, left {left}, bottom {bottom}, right {right}")
            draw(photo, (top, left, bottom, right), text, COLOURS[(number or 0) % len(COLOURS)])
        print(f"{len(found)} found")
    photo.save(args.out)
    print(f"wrote {args.out}")


if __name__ == "__main__":
    try:
        main()
    except (tfc.Error, OSError, ValueError) as error:
        sys.exit(f"error: {error}")
