"""Train a small NumPy network on handwritten digits, with each batch shared out among the ranks.

    tercet run -n 4 examples/train_digits.py

The digits are those bundled with scikit-learn (E. Alpaydin and C. Kaynak, UCI Machine Learning
Repository). At the end rank 0 trains again alone, to show that the weights are the same.
"""

import argparse
import importlib.util
import sys

import numpy as np

import tercet

PIXELS, HIDDEN, CLASSES = 64, 32, 10
HELD_OUT = 360
BATCH = 100
LEARNING_RATE = 0.5
TOLERANCE = 1e-9  # Ranks add the same terms in another order, which moves the last bits.


def load_digits():
    from sklearn import datasets

    images, labels = datasets.load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    return images[order] / 16, labels[order]


def forward(weights, images):
    hidden = np.tanh(images @ weights["w1"] + weights["b1"])
    return hidden, hidden @ weights["w2"] + weights["b2"]


def gradients(weights, images, labels):
    """Of the mean cross-entropy over these images. With no images, zeros."""
    hidden, scores = forward(weights, images)
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    d_scores = (odds / odds.sum(axis=1, keepdims=True) - np.eye(CLASSES)[labels]) / len(labels)
    d_hidden = d_scores @ weights["w2"].T * (1 - hidden**2)
    return {
        "w1": images.T @ d_hidden,
        "b1": d_hidden.sum(axis=0),
        "w2": hidden.T @ d_scores,
        "b2": d_scores.sum(axis=0),
    }


def train(images, labels, epochs, comm=None):
    """Minibatch gradient descent, on all ranks of `comm` or in this process alone."""
    random = np.random.default_rng(1)  # One seed: all ranks draw the same weights and batches.
    weights = {
        "w1": random.normal(0, PIXELS**-0.5, (PIXELS, HIDDEN)),
        "b1": np.zeros(HIDDEN),
        "w2": random.normal(0, HIDDEN**-0.5, (HIDDEN, CLASSES)),
        "b2": np.zeros(CLASSES),
    }
    for _ in range(epochs):
        order = random.permutation(len(labels))
        for start in range(0, len(order), BATCH):
            batch = order[start : start + BATCH]
            mine = batch if comm is None else batch[comm.rank :: comm.size]
            step = gradients(weights, images[mine], labels[mine])
            if comm is not None:
                # Shares differ in size, so a plain mean of their means would not be the batch's.
                step = comm.allreduce(step, op="mean", weight=len(mine))
            for name in weights:
                weights[name] -= LEARNING_RATE * step[name]
    return weights


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--save", metavar="FILE", help="write the weights to this .npz file")
    options = parser.parse_args()
    if importlib.util.find_spec("sklearn") is None:
        sys.exit("This example takes its digits from scikit-learn: pip install scikit-learn")

    comm = tercet.world()
    images, labels = load_digits() if comm.rank == 0 else (None, None)
    images, labels = comm.broadcast(images), comm.broadcast(labels)
    weights = train(images[HELD_OUT:], labels[HELD_OUT:], options.epochs, comm)
    if comm.rank != 0:
        return

    guesses = forward(weights, images[:HELD_OUT])[1].argmax(axis=1)
    accuracy = np.mean(guesses == labels[:HELD_OUT])
    print(f"ranks: {comm.size}, epochs: {options.epochs}, held-out accuracy: {accuracy:.1%}")
    if options.save:
        np.savez(options.save, **weights)
    alone = train(images[HELD_OUT:], labels[HELD_OUT:], options.epochs)
    gap = np.max([np.abs(weights[name] - alone[name]).max() for name in weights])
    print(f"largest difference from the weights of a one-process run: {gap:.1e}")
    if not gap <= TOLERANCE:
        sys.exit(f"that is more than the {TOLERANCE:g} that rounding can explain")


if __name__ == "__main__":
    main()
