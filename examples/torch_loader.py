"""Feed a frozen graph from a PyTorch DataLoader with worker processes.

The data is scikit-learn's copy of the UCI handwritten digits, by E. Alpaydin and C. Kaynak. Most of
it is what the model was trained on.
"""

from pathlib import Path

import torch
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader, TensorDataset

import tfc


def main():
    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[..., None]
    dataset = TensorDataset(images, torch.tensor(digits.target))
    # Forked workers are fine, since only this process runs the model. Workers that run it
    # themselves need multiprocessing_context="spawn".
    loader = DataLoader(dataset, batch_size=128, num_workers=2)
    right = 0
    with tfc.load(Path(__file__).with_name("digits.pb")) as model:
        for batch, labels in loader:
            probabilities = torch.from_numpy(model(batch))
            right += int((probabilities.argmax(1) == labels).sum())
    print(f"accuracy on {len(dataset)} digits: {right / len(dataset):.1%}")


if __name__ == "__main__":
    main()
