from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from napari_dlbr.backend.threads import in_parallel


@pytest.fixture(autouse=True, params=[2, 8])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(before)


def test_pieces_get_one_thread_each_and_leave_torch_as_it_was():
    before, heard = torch.get_num_threads(), []
    answers = in_parallel(lambda n: (n, torch.get_num_threads()), range(4), heard.append)
    assert answers == [(n, 1) for n in range(4)] and heard == [0.25, 0.5, 0.75, 1]
    with pytest.raises(ZeroDivisionError):
        in_parallel(lambda n: 1 / n, range(4))
    with ThreadPoolExecutor() as later:
        assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == before


def test_a_single_piece_keeps_every_thread_and_pieces_may_have_pieces():
    assert in_parallel(lambda _: torch.get_num_threads(), [0]) == [torch.get_num_threads()]
    nested = in_parallel(lambda n: in_parallel(abs, range(-n, 0)), range(4))
    assert nested == [[], [1], [2, 1], [3, 2, 1]]
