"""A digest for each user, at seven in their own zone. Start `clockfence dev`, then run this file."""

import asyncio
from zoneinfo import ZoneInfo

from worker_sdk import Client, Permit, Run, Schedule, Worker

USERS = {"user-1": "Europe/Berlin", "user-2": "America/New_York", "user-3": "Asia/Tokyo"}

worker = Worker()


def send_mail(user: str, text: str, permit: Permit) -> None:
    """Stands in for a provider. A real one takes the key in an Idempotency-Key header."""
    print(f"mail to {user}: {text} [key {permit.idempotency_key}]")


@worker.handler("send_digest")
async def send_digest(run: Run) -> None:
    user, day = run.payload["user"], run.scheduled_at.astimezone(ZoneInfo(run.zone or "UTC")).date()
    text = await run.step("draft", lambda: f"Your news for {day}")
    await run.effect("email", lambda permit: send_mail(user, text, permit), idempotent=True)


async def subscribe(client: Client, user: str, zone: str) -> Schedule:
    return await client.schedule(
        "0 7 * * *",
        "send_digest",
        {"user": user},
        id=f"digest-{user}",
        zone=zone,
        replace=True,  # So that a user who moves gets the new zone.
        missed="skip",  # After an outage, only today's;
        expires_in=3 * 3600,  # and none at all after ten o'clock.
    )


async def main() -> None:
    async with worker, Client() as client:
        for user, zone in USERS.items():
            schedule = await subscribe(client, user, zone)
            print(f"{schedule.id} is next due at {schedule.next_at}. Sending one now as well:")
            await client.wait((await client.trigger_schedule(schedule.id)).id)


if __name__ == "__main__":
    asyncio.run(main())
