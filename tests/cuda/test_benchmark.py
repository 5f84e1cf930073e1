from benchmarks import gpu as benchmark
from mcbm.settings.run import HeadSettings


def test_the_gpu_benchmark_measures_each_figure(gpu):
    with gpu() as device:
        races = [
            benchmark.backbone(device, "test_resnet", images=2, repeats=1),
            benchmark.autoencoder(device, width=16, units=64, batch=32, steps=10),
        ]
        paths = benchmark.heads(device, images=500, concepts=12, classes=4, settings=HeadSettings(curve=(3,)))

    assert all(row.ratio > 0 for row in races)
    assert [row.work for row in paths] == [f"Head path, {name}, 500 × 12 × 4" for name in ("distilled", "elastic net")]
