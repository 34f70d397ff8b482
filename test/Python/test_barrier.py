"""Ranks that give up just as the last one comes all go on, or none does."""
# RUN: timeout 60 %pytest %s

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from dtopt.optimizer.barrier import Barrier


def test_all_go_on_when_the_last_rank_comes_at_the_time_limit():
    store, lock = Counter(), threading.Lock()
    time_is_up, last_has_come = threading.Barrier(3), threading.Event()

    def add(key, number):
        with lock:
            store[key] += number
            return store[key]

    def arrive(rank):
        looks = []

        def appears(key, seconds):
            looks.append(store[key] > 0)
            # The first look is before the warning.
            if rank < 2 and len(looks) == 2:
                time_is_up.wait()
                last_has_come.wait()
            return looks[-1]

        if rank == 2:
            time_is_up.wait()
        Barrier(3, add, appears).wait("save", rank, timeout=1)
        last_has_come.set()
        return rank

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(arrive, range(3))) == [0, 1, 2]
