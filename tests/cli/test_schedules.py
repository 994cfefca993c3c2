import json
import re

from typer.main import get_command

from authority.cli.app import build_app
from tests.helpers import cli, listed
from worker_sdk import Worker

FILE = """
[[schedule]]
id = "digest"
action = "send"
cron = "0 9 * * 1-5"
zone = "europe/berlin"
missed = "catch-up"
payload = { team = 42 }
retry = { max-attempts = 5, max_delay = "1m" }

[[schedule]]
id = "poll"
action = "poll"
every = "30s"

[[schedule]]
id = "launch"
action = "send"
at = 2099-01-04T09:00:00
zone = "Asia/Tokyo"
"""


def test_next_works_offline():
    args = ("next", "30 2 * * *", "--zone", "europe/berlin", "--after", "2027-03-27T12:00", "--count", 2)
    assert json.loads(cli(*args, "--json").stdout) == ["2027-03-28T01:00:00Z", "2027-03-29T00:30:00Z"]
    assert "Sun 2027-03-28 03:00:00 CEST  2027-03-28T01:00:00Z" in cli(*args).stdout


def test_next_says_why_an_expression_never_fires():
    ended = cli("next", "* 2 * mar 0L", "--zone", "Europe/Berlin")
    assert ended.returncode == 2
    assert "summer time" in ended.stderr


def test_help_has_examples_and_the_shell_can_complete():
    groups = get_command(build_app()).commands
    assert all(
        "Example: clockfence" in command.help
        for name in ("schedule", "run")
        for command in groups[name].commands.values()
    )
    env = {"_CLOCKFENCE_COMPLETE": "complete_bash", "COMP_WORDS": "clockfence schedule b", "COMP_CWORD": "2"}
    assert cli(env=env).stdout.split() == ["backfill"]


async def test_a_schedules_life(run):
    added = await run(
        "schedule", "add", "send", "--cron", "0 9 13 * fri", "--zone", "Asia/Tokyo", "--id", "s", "--label", "a=b"
    )
    assert len(re.findall(r"09:00:00 JST +\S+T00:00:00Z", added.out)) == 3
    assert (await run("schedule", "add", "send", "--every", "1h", "--id", "s")).code == 1
    assert [s["id"] for s in (await run("schedule", "list", "--label", "a=b", "--type", "cron", "--json")).json] == [
        "s"
    ]
    assert (await run("schedule", "pause", "s", "--json")).json["state"] == "PAUSED"
    assert "PAUSED" in (await run("schedule", "show", "s")).out
    assert (await run("schedule", "resume", "s", "--json")).json["state"] == "ACTIVE"
    filled = await run("schedule", "backfill", "s", "--start", "2026-01-10", "--end", "2026-01-17", "--json")
    assert filled.json == ["s:2026-01-13T00:00:00Z", "s:2026-01-16T00:00:00Z"]
    extra = (await run("schedule", "trigger", "s", "--json")).json["id"]
    assert "no connected worker handles 'send'" in (await run("run", "explain", extra)).out
    assert "next due" in (await run("run", "explain", "s")).out
    assert "CANCELLED" in (await run("run", "cancel", extra)).out
    assert "READY" in (await run("run", "retry", extra)).out
    assert len((await run("run", "list", "--since", "1h", "--json")).json) == 1
    assert "first 2" in (await run("run", "list", "--limit", 2)).err
    assert (await run("schedule", "cancel", "s", "--json")).json == {"cancelled": 1}
    for command in (("schedule", "show"), ("schedule", "cancel"), ("run", "show"), ("run", "explain")):
        missing = await run(*command, "nothing")
        assert (missing.code, "there is no" in missing.err) == (1, True)


async def test_bad_flags_name_their_cause(run):
    for flags, words in (
        (["--cron", "@daily", "--every", "1m"], "exactly one"),
        (["--every", "0"], "interval must be"),
        (["--at", "2099-02-30T00:00Z"], "day is out of range"),
        (["--at", "2099-01-01T09:00"], "naive"),
        (["--payload", "{a: 1}"], "--payload is not JSON"),
        (["--payload", "NaN"], "not a JSON value"),
        (["--label", "a"], "NAME=VALUE"),
        (["--id", ""], "id is empty"),
    ):
        done = await run("schedule", "add", "send", *flags)
        assert (done.code, words in done.err) == (2, True), done
    assert (await run("schedule", "list", "--json")).json == []


async def test_explain_tells_the_story_and_users_text_stays_text(run, stage, client):
    nasty, worker = "[bold]\x1b[2J\x9b\u202e:smile:", Worker(stage.address, name="mailer")

    @worker.handler("[red]")
    async def job(run):
        await run.effect("[/]", lambda permit: nasty, input=nasty)
        raise ValueError(nasty)

    async with worker:
        await client.schedule(0.01, "[red]", nasty, id="[/x]", labels={"l": nasty}, zone="Asia/Tokyo")
        record = await client.wait("[/x]")
    commands = [
        ("run", "list"),
        ("schedule", "show", "[/x]"),
        ("run", "explain", "[/x]"),
        ("run", "show", "[/x]", "--json"),
    ]
    outputs = [(await run(*command)).out for command in commands]
    for out in (*outputs, stage.authorities[0].output()):
        assert not re.search("[\x1b\x9b\u202e]", out)
    assert all("[red]" in out and ":smile:" in out for out in outputs)
    story = [*(str(claim.token) for claim in record.claims), "mailer/", "Asia/Tokyo", "ntp, host", "idempotency key"]
    assert all(words in outputs[2] for words in story)


async def test_apply_creates_shows_differences_and_prunes_only_its_own(run, client, tmp_path):
    path = tmp_path / "team.toml"
    path.write_bytes(b"\xef\xbb\xbf" + FILE.replace("\n", "\r\n").encode())
    await client.schedule_every(60, "other", id="foreign")
    assert "Dry run: 3 create" in (await run("schedule", "apply", path, "--dry-run")).out
    assert "Applied: 3 create" in (await run("schedule", "apply", path)).out
    assert "Applied: 3 unchanged" in (await run("schedule", "apply", path, "--prune")).out
    digest = await client.get_schedule("digest")
    assert (digest.zone, digest.missed, digest.retry.max_delay) == ("Europe/Berlin", "catch_up", 60)
    assert (await client.get_schedule("launch")).next_at.hour == 0

    path.write_text(FILE.replace("30s", "1m").replace("catch-up", "CATCH_UP").replace('"launch"', '"landing"'))
    plan = (await run("schedule", "apply", path, "--prune", "--dry-run")).out.splitlines()
    assert plan[:-1] == ["~ replace poll", "    interval: 30.0 -> 60.0", "+ create landing", "- prune launch"]
    await run("schedule", "apply", path, "--prune")
    assert {s.id for s in await listed(client.get_schedules())} == {"digest", "poll", "landing", "foreign"}


async def test_a_file_with_any_error_changes_nothing_and_names_the_entry(run, client, tmp_path):
    path = tmp_path / "team.toml"
    for entry, words in (
        ('id = "x"\naction = "a"\ncron = "0 0 30 2 *"', "schedule 'x': bad cron"),
        ('id = "x"\naction = "a"\ncorn = "@daily"', "schedule 'x': unknown key 'corn': did you mean cron"),
        (
            'id = "x"\naction = "a"\nevery = "1m"\nend_at = 2001-01-01T00:00:00Z',
            "schedule 'x': the schedule would never",
        ),
        ('id = "x"\naction = "a"\nevery = "1m"\ntask_id = "poll"', "schedule 'x': it shares a task_id"),
        ('id = "x"\naction = "a"\nin = 5\npayload = { on = 2027-01-01 }', "schedule 'x': the payload is not"),
        ('id = "poll"\naction = "a"\nin = 5', "schedule 'poll': the id is used twice"),
        ('action = "a"\nin = 5', "schedule number 4: it has no id"),
        ('id = ["x"]\naction = "a"\nin = 5', "id=['x']"),
        ("id = ", "line 23"),
    ):
        path.write_text(f"{FILE}\n[[schedule]]\n{entry}\n")
        done = await run("schedule", "apply", path)
        assert (done.code, words in done.err) == (2, True), done
    assert await listed(client.get_schedules()) == []
