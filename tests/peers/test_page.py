"""The status page in headless Chromium. Set SCREENSHOTS to a folder to keep pictures of it."""

import os
import shutil

import pytest
from playwright.async_api import async_playwright, expect

from chaos.processes import free_port
from tests.helpers import connected, reaches
from worker_sdk import Worker

HOSTILE = "<img src=x onerror=alert(1)>'"


@pytest.fixture
async def page():
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, trouble = await browser.new_page(viewport={"width": 1160, "height": 800}), []
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("dialog", lambda dialog: trouble.append(dialog))
        page.on("request", lambda request: request.url.startswith("http://127.0.0.1") or trouble.append(request.url))
        expect.set_options(timeout=30_000)
        yield page
        await browser.close()
    assert trouble == []


async def keep(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        await page.screenshot(path=f"{folder}/{name}.png", full_page=True)


async def test_an_operator_finds_what_is_held_why_and_what_to_type(stage, page):
    authority = await stage.authority("--http", http := f"127.0.0.1:{free_port()}", own_clock=True)
    client, worker, main = stage.client(), Worker(stage.address, name="agents-1"), page.locator("main")

    def time_out(permit):
        raise TimeoutError("no answer from the bank")

    worker.handler("refund")(lambda run: run.effect("pay", time_out, input={"cents": 500}))
    worker.handler("send_digest")(lambda run: run.effect("email", lambda permit: "sent"))
    async with worker:
        await connected(client)
        await client.schedule("0 9 * * 1-5", "send_digest", id="morning-digest", zone="Europe/Berlin")
        await client.schedule_every(3600, "send_digest", id="hourly-summary")
        await client.wait((await client.enqueue("send_digest", id="welcome-42", labels={"user": "42"})).run_id)
        await client.enqueue("refund", {"order": 1042}, id="refund-1042")
        await reaches(client, "refund-1042", "IN_DOUBT")
        await page.goto(f"http://{http}/")
        for words in ("TRUSTED", "RunInDoubt", "agents-1", "0 9 * * 1-5 in Europe/Berlin", stage.ntp[0].address):
            await expect(main).to_contain_text(words)

        authority.step_clock(0.58)
        await client.enqueue("send_digest", id="welcome-43")
        await expect(main).to_contain_text("ahead of true time")
        await expect(main.locator("section", has_text="Overdue")).to_contain_text("welcome-43")
        await keep(page, "status")
        await page.set_viewport_size({"width": 375, "height": 700})
        await client.schedule(60, HOSTILE, HOSTILE, id=HOSTILE * 6, labels={"user": "42"})
        await expect(main.get_by_role("link", name=HOSTILE * 6)).to_be_visible()
        assert await page.evaluate("document.documentElement.scrollWidth") <= 375
        await keep(page, "phone")

        await page.get_by_role("searchbox").fill("user=42")
        await page.keyboard.press("Enter")
        await expect(main.locator("h2")).to_have_text(["Schedules", "Runs"])
        await expect(main).to_contain_text("welcome-42")
        await main.get_by_role("link", name=HOSTILE * 6).first.click()
        await expect(main).to_contain_text(f'Payload"{HOSTILE}"')
        assert await page.locator("img").count() == 0

        await page.set_viewport_size({"width": 1160, "height": 800})
        await page.goto(f"http://{http}/#story=refund-1042")
        for words in ("no answer from the bank", '{"cents": 500}', "resolve --performed", "-- refund-1042 pay"):
            await expect(main).to_contain_text(words)
        await keep(page, "story")
    authority.kill()
    await expect(page.get_by_role("alert")).to_contain_text("does not answer")


async def test_a_standbys_page_names_the_leader(stage, page):
    leader = await stage.authority()
    await stage.authority("--http", http := f"127.0.0.1:{free_port()}")
    await page.goto(f"http://{http}/")
    await expect(page.locator("main")).to_contain_text(f"{leader.address} (this node stands by)")
