"""Job shops and flexible job shops: `jobs machines`, then a line for each job."""

from collections.abc import Callable

from jaxsched.formats.graphs import taillard
from jaxsched.formats.graphs.parsed import ParsedGraph
from jaxsched.formats.graphs.taillard import Job, sizes
from jaxsched.formats.syntax.number_rows import Row, split_header
from jaxsched.problem import InputError, Platform
from jaxsched.problem.errors import require_within_limit

JobReader = Callable[[Row, int], Job]


def read_jobshop(rows: list[Row]) -> ParsedGraph:
    header, body = split_header(rows)
    if taillard.matches(header, body):
        parsed = ParsedGraph()
        return _with_jobs(parsed, taillard.read_jobs(header, body, parsed), sizes(header)[1])
    return _read(header, body, _fixed_job)


def read_flexible(rows: list[Row]) -> ParsedGraph:
    return _read(*split_header(rows), _flexible_job)


def format_of(rows: list[Row]) -> str | None:
    """The kind of shop that most lines read as, so that a damaged file gets the right message."""
    header, body = split_header(rows)
    if len(header.words) < 2 or not all(word.isdecimal() for word in header.words[:2]):
        return None
    if taillard.is_open_shop(body):
        raise InputError(
            "this is laid out as Taillard's open shops, whose operations may run in any order, "
            "which we cannot model; set format jobshop to run them in the order given"
        )
    if taillard.matches(header, body):
        return "jobshop"
    _, machines = sizes(header)
    fixed, flexible = (_readable(body, machines, read) for read in (_fixed_job, _flexible_job))
    if 2 * max(len(fixed), len(flexible)) < len(body):
        return None
    if len(fixed) != len(flexible):
        return "fjsp" if len(flexible) > len(fixed) else "jobshop"
    if len(header.words) > 2:  # only flexible shops state their mean number of choices
        return "fjsp"
    # In a job shop, a job visits each machine once. One line may read as flexible by chance.
    tours = sum(len(job) == len({m for op in job for m in op}) == machines for job in fixed)
    if tours == len(fixed) or len(fixed) < len(body):
        return "jobshop"
    if not tours and len(body) > 1:
        return "fjsp"
    raise InputError("it reads as a job shop and as a flexible one; set format jobshop or fjsp")


def _readable(body: list[Row], machines: int, read_job: JobReader) -> list[Job]:
    jobs = []
    for row in body:
        try:
            jobs.append(read_job(row, machines))
        except InputError:
            continue
    return jobs


def _read(header: Row, body: list[Row], read_job: JobReader) -> ParsedGraph:
    count, machines = sizes(header)
    jobs, parsed = [read_job(row, machines) for row in body], ParsedGraph()
    if len(jobs) != count:
        hint = "; is the file cut off?" if len(jobs) < count else ""
        raise InputError(f"{header.place} promises {count} jobs, but there are {len(jobs)}{hint}")
    if read_job is _fixed_job and len(jobs[-1]) < machines == min(map(len, jobs[:-1]), default=0):
        case = f"{body[-1].place}: only the last job has fewer than {machines} operations"
        parsed.odd("read it as it is, but check that the file is not cut off", case)
    places = (row.place for row in body)
    return _with_jobs(parsed, list(zip(jobs, places, strict=True)), machines)


def _with_jobs(parsed: ParsedGraph, jobs: list[tuple[Job, str]], machines: int) -> ParsedGraph:
    require_within_limit("devices", machines)
    first = _first_machine([job for job, _ in jobs], machines, parsed)
    names = [f"m{machine}" for machine in range(first, first + machines)]
    parsed.hardware.devices = Platform(names, names)
    for j, (job, place) in enumerate(jobs):
        for o, choices in enumerate(job):
            parsed.add_task(f"j{j}o{o}", {f"m{m}": time for m, time in choices.items()}, place)
            if o:
                parsed.add_edge(f"j{j}o{o - 1}", f"j{j}o{o}", 0.0, place)
    return parsed


def _first_machine(jobs: list[Job], machines: int, parsed: ParsedGraph) -> int:
    used = {machine for job in jobs for choices in job for machine in choices}
    if {0, machines} <= used:
        raise InputError(f"machines 0 and {machines} are both used, but there are only {machines}")
    if not {0, machines} & used:
        parsed.odd("counted machines from 1", f"neither machine 0 nor machine {machines} is used")
    return 0 if 0 in used else 1


def _fixed_job(row: Row, machines: int) -> Job:
    return [dict([_choice(row, column, machines)]) for column in range(0, len(row.words), 2)]


def _flexible_job(row: Row, machines: int) -> Job:
    job, column = [], 1
    for operation in range(row.whole(0, "the number of operations", least=1)):
        count = row.whole(column, f"the number of machines for operation {operation}", least=1)
        choices = dict(_choice(row, column + 1 + 2 * i, machines) for i in range(count))
        if len(choices) < count:
            raise InputError(f"{row.place}: operation {operation} names a machine twice")
        job.append(choices)
        column += 1 + 2 * count
    if column < len(row.words):
        raise InputError(f"{row.place}: more numbers follow the job's {len(job)} operations")
    return job


def _choice(row: Row, column: int, machines: int) -> tuple[int, float]:
    machine = row.machine(column, machines)
    return machine, row.amount(column + 1, f"the time on machine {machine}")
