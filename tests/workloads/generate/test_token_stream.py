from infermeter.workloads.generate.token_stream import TokenStream


def test_the_loops_marks_become_prefill_sampling_and_steps():
    milliseconds = [1000, 1500, 1625, 1875, 1937.5]
    stream = TokenStream.from_marks([int(mark * 1e6) for mark in milliseconds])
    assert stream.phase_seconds() == {"prefill": [0.5], "sampling": [0.125, 0.0625], "steps": [0.25]}
    assert stream.chunk_offsets() == [0.625, 0.9375]
    assert stream.total_seconds() == 0.9375


def test_chunks_count_from_the_beginning_to_a_tenth_of_a_microsecond():
    stream = TokenStream(began=10.0, arrivals=[10.25, 10.30000004])
    assert (stream.chunk_offsets(), stream.total_seconds()) == ([0.25, 0.3], 0.3)
