"""Inputs from many photos' threads share batches of one shape."""

import threading

import numpy as np
import pytest

from cod_jax.inference.batching import Batcher
from cod_jax.inference.output import Output
from cod_jax.inference.search import Search
from input_pipeline.parallel import thread_map
from input_pipeline.preprocessing import Preprocessing


def on_threads(batcher, work, count, together=1):
    start = threading.Barrier(together, timeout=60)

    def process(index):
        with batcher.working():
            start.wait()
            return work(index)

    return list(thread_map(process, range(count), waiting=16))


def doubling(shapes):
    def forward(images):
        shapes.append(images.shape)
        return {"mask": 2.0 * images}

    return forward


@pytest.mark.parametrize("size", [1, 3, 8])
def test_each_photo_gets_its_own_logits_over_any_number_of_looks(size):
    shapes = []
    batcher = Batcher(doubling(shapes), size)

    def work(index):
        (first,) = batcher.logits([np.full(2, index)])
        closer = batcher.logits([first["mask"] + look for look in range(index % 5)])
        return [logits["mask"][0] for logits in closer]

    assert on_threads(batcher, work, 200) == [[4 * i + 2 * look for look in range(i % 5)] for i in range(200)]
    assert set(shapes) == {(size, 2)}


def test_a_batch_waits_for_the_photos_that_are_being_read():
    shapes = []
    batcher = Batcher(doubling(shapes), 4)
    on_threads(batcher, lambda index: index % 6 and batcher.logits([np.zeros(2)]), 12, together=12)
    assert len(shapes) == 3  # Ten inputs: two photos ask for none, as unreadable ones do.


def test_a_failure_of_the_network_reaches_every_photo_and_is_not_tried_again():
    calls = []

    def forward(images):
        calls.append(images)
        raise ArithmeticError("no good")

    batcher = Batcher(forward, 2)

    def work(index):
        with pytest.raises(ArithmeticError, match="no good"):
            batcher.logits([np.zeros(2)])

    on_threads(batcher, work, 20)
    assert len(calls) <= 2


def test_crops_of_one_photo_share_a_batch_and_come_back_at_their_own_sizes():
    shapes = []
    forward = doubling(shapes)
    batcher = Batcher(lambda images: forward(images[..., 0].astype(np.float32) - 128), 4)
    photo = np.zeros((40, 60, 3), np.uint8)
    photo[:, 30:] = 255
    with batcher.working():
        left, right = Search(Preprocessing(16), batcher.logits, flip=True).look([photo[:, :30], photo[:10, 40:]])
    np.testing.assert_array_equal(Output(left, (40, 30)).probability(), np.zeros((40, 30)))
    np.testing.assert_array_equal(Output(right, (10, 20)).probability(), np.ones((10, 20)))
    assert shapes == [(4, 16, 16)]
