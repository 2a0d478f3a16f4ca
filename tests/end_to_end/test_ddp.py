from tests.end_to_end.processes import SMALL, Train, result


def test_ddp_trains_an_encoder_with_unused_parameters(tmp_path):
    encoder = "encoder.x._target_=tests.end_to_end.encoders.WithUnusedHead"
    Train(tmp_path, *SMALL, encoder, "devices=2", "parallel=batches", "output_dir=out").ends_with(0)
    assert result(tmp_path / "out")["p_value"] < 0.01
