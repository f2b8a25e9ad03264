from infermeter.core.worker.layout import fill_holes


def test_numbers_are_made_from_fresh_pools_once_the_holes_are_filled():
    kept = [float(number) for number in range(100_000)]
    del kept[::50]
    fill_holes()
    made = [number + 0.5 for number in range(1000)]
    assert len({id(each) >> 14 for each in made}) < 20  # among the holes, they would lie in a hundred pools
