from rlvitals.protocol import events, signals
from rlvitals.recording.buffer import Buffer
from rlvitals.recording.memory import MemoryProbe


def taken(buffer):
    return {name for part in buffer.take(100) for block in part.blocks for name in block.columns}


def test_memory_is_read_beside_points_alone_or_a_stalls_own_report_would_end_it():
    buffer = Buffer()
    probe = MemoryProbe(buffer)
    buffer.add_row(5, {"loss": 1})
    taken(buffer)
    buffer.add_event(events.Note("stuck"))
    probe.sample()
    assert not taken(buffer)
    buffer.add_row(6, {"loss": 1})
    probe.sample()
    assert signals.MEMORY in taken(buffer)
