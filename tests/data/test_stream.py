from stagent_jax.data.stream import endless, hold_out


def test_each_pass_has_every_item_once_in_an_order_of_its_own():
    stream = endless(list(range(50)), seed=0)
    first, second = ([stream[index] for index in range(start, start + 50)] for start in (0, 50))
    assert sorted(first) == sorted(second) == list(range(50))
    assert first != second and first != [endless(list(range(50)), seed=1)[index] for index in range(50)]


def test_a_held_out_query_is_never_trained_on_whatever_the_order_or_the_repeats():
    rows = [{"query": f"q{n % 30}"} for n in range(90)]
    train, held = ({row["query"] for row in part} for part in hold_out(rows, 0.1))
    assert (len(train), len(held)) == (27, 3) and not train & held
    assert {row["query"] for row in hold_out(rows[::-1], 0.1)[1]} == held


def test_a_single_query_is_kept_for_training():
    assert hold_out([{"query": "q"}], 0.1) == ([{"query": "q"}], [])
