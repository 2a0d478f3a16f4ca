from tests.end_to_end.processes import SMALL, Train, result


def test_ddp_trains_an_encoder_with_unused_parameters(tmp_path):
    encoder = "encoder.x._target_=tests.end_to_end.encoders.Bert"
    job = [*SMALL, encoder, "training.folds=2", "devices=2", "parallel=batches", "accelerator=auto", "output_dir=out"]
    Train(tmp_path, *job, env={"CUDA_VISIBLE_DEVICES": ""}).ends_with(0)
    assert result(tmp_path / "out")["p_value"] < 0.01
