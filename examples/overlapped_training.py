"""Train a network, adding up each layer's gradient while the next one is being computed.

    tercet run -n 4 examples/overlapped_training.py

Backpropagation finishes the last layer's gradient first. iallreduce sends it on its way at once,
and the ranks wait only when they need the results. The data are made up.
"""

import argparse
from itertools import pairwise

import numpy as np

import tercet

WIDTHS = (16, 64, 64, 1)
SAMPLES = 1000
LEARNING_RATE = 0.05


def make_problem():
    """The inputs, the targets and the first weights: the same on every rank."""
    random = np.random.default_rng(0)
    inputs = random.normal(size=(SAMPLES, WIDTHS[0]))
    targets = np.sin(inputs[:, :1]) + 0.5 * inputs[:, 1:2]
    weights = [random.normal(0, shape[0] ** -0.5, shape) for shape in pairwise(WIDTHS)]
    return inputs, targets, weights


def forward(weights, inputs):
    """The input of each layer, and then the prediction."""
    values = [inputs]
    for layer in weights[:-1]:
        values.append(np.tanh(values[-1] @ layer))
    return [*values, values[-1] @ weights[-1]]


def train_step(comm, weights, inputs, targets):
    """One step of gradient descent. Returns the mean squared error before it, over all ranks."""
    *values, prediction = forward(weights, inputs)
    # Dividing by all ranks' samples makes the sum over ranks a mean, however they are dealt out.
    loss = comm.iallreduce(float(np.sum((prediction - targets) ** 2)) / SAMPLES)
    error = 2 * (prediction - targets) / SAMPLES
    requests = []
    for index in reversed(range(len(weights))):
        gradient = values[index].T @ error
        # The request owns `gradient` until it has been waited for, so leave that array alone.
        requests.append(comm.iallreduce(gradient, out=gradient))
        if index > 0:
            error = (error @ weights[index].T) * (1 - values[index] ** 2)
    for layer, gradient in zip(reversed(weights), tercet.wait_all(requests), strict=True):
        layer -= LEARNING_RATE * gradient
    return loss.wait()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--save", metavar="FILE", help="save the weights as a .npz file")
    options = parser.parse_args()

    comm = tercet.world()
    inputs, targets, weights = make_problem()
    own = slice(comm.rank, None, comm.size)
    for step in range(options.steps):
        loss = train_step(comm, weights, inputs[own], targets[own])
        if comm.rank == 0 and (step % 50 == 0 or step == options.steps - 1):
            print(f"step {step}: loss {loss:.6f}")
    if comm.rank == 0 and options.save:
        np.savez(options.save, *weights)


if __name__ == "__main__":
    main()
