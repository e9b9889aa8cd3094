import collections
import types

import numpy as np

from maskmill.loader.mixture.phases import PhaseOrder


def test_32_hosts_read_few_of_each_others_lanes():
    shares = tuple(1 / np.arange(1, 11) / sum(1 / np.arange(1, 11)))
    split = types.SimpleNamespace(record_batches=1000)
    sources = [types.SimpleNamespace(number=number, name=str(number), split=split) for number in range(10)]
    plan = types.SimpleNamespace(number=0, width=512, rows=128_000, sources=sources, row_shares=shares)
    readers, rows = collections.Counter(), collections.Counter()
    for host in range(32):
        steps = PhaseOrder(plan, 0, {}).steps(0, lambda _: 32, host, 32)
        own = collections.Counter(np.concatenate([s.lanes * 1000 + s.depths // 250 for s in steps]).tolist())
        readers.update(own.keys())  # of record batches with 250 rows
        rows.update(own)
    assert rows.total() == 128_000
    assert sum(readers[batch] * count for batch, count in rows.items()) <= 1.35 * 128_000
