def test_demo_restores_every_frame_and_writes_preview(uwdr, simulated_dive, tmp_path):
    assert "restored 45 of 45 frames" in uwdr("demo", simulated_dive, "-o", tmp_path)
    assert (tmp_path / "demo.png").stat().st_size > 10_000
