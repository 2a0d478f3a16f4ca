import pytest
import torch

from scripts import check_gpu


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_without_a_gpu_the_check_fails_and_says_why(capsys):
    with pytest.raises(SystemExit, match="2"):
        check_gpu.main([])
    assert "accelerator=gpu" in capsys.readouterr().err
