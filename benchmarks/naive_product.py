"""A plugin whose schedule for a matrix product starts as three plain loops. It knows nothing of registers or caches."""

import netbake


@netbake.default_schedule.register("cpu")
def naive_product(schedule: netbake.Schedule, goal: netbake.Goal) -> None:
    block = schedule.get_block("output")
    i, j, k = schedule.get_loops(block)
    rows = [None, schedule.sample_categorical(range(1, 9), decision=0)]
    columns = schedule.sample_perfect_tile(j, n=2, max_innermost=64, decision=[schedule.extent(j), 1])
    (i, row), (j, column) = schedule.split(i, rows), schedule.split(j, columns)
    schedule.reorder(*([j, i] if _switch(schedule, "columns first") else [i, j]), k, row, column)
    if _switch(schedule, "unroll"):
        schedule.unroll(row)
    if _switch(schedule, "vectorize"):
        schedule.vectorize(column)
    if _switch(schedule, "pack"):
        schedule.pack(block, "weight")


def _switch(schedule: netbake.Schedule, name: str) -> bool:
    return bool(schedule.get(schedule.sample_choice(name, [False, True], decision=False)))
