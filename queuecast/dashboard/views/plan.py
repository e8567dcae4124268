"""Plan: the cheapest fleet for the traffic and the SLO at the side."""

import tomllib
from typing import Any

import streamlit as st

import queuecast
from queuecast.dashboard.content import fleets, markup
from queuecast.dashboard.views import sidebar
from queuecast.dashboard.views.controls import label_text
from queuecast.dashboard.views.page import Page, download
from queuecast.hardware.prices import PRICES

_FIRST_GPUS = ["H100", "A100-80GB", "L40S"]
_FOR_THE_PLAN = ("gpu", "tp", "replicas", "price", "kv_tokens", "kv_blocks", "kv_cache_bytes")
_NOT_PLANNED = ("autoscaling", "faults", "power")
_LAST = "last plan"
_HOW = (
    "queuecast sizes a fleet of each GPU at the side, and mixes of them, and replays your traffic on each before it "
    "offers one. Put in your own prices: ours are only indicative. It takes from seconds to a minute or two."
)


def show(page: Page) -> None:
    session = page.session
    with st.sidebar:
        sidebar.traffic(page)
        sidebar.model(page)
        sidebar.slo(page)
        terms = {"gpus": _gpus(page) or None, **_terms(page)}
        sidebar.policy(page)
        sidebar.more(page, with_fleet=False)
    recipe = page.recipe(
        {
            name: value
            for name, value in session.settings.items()
            if name not in (*_FOR_THE_PLAN, *_NOT_PLANNED) and not name.startswith(("prefill_", "decode_"))
        }
    )
    command = recipe.command("plan", **terms, out="plan.toml")
    key = "plan", recipe.path, command
    if key in session.memo:
        session.choices[_LAST] = session.memo[key], session.source, command, recipe
    else:
        _offer(page, key, recipe.path, {name: value for name, value in terms.items() if value is not None})
    if _LAST in session.choices:
        plan, about, command, recipe = session.choices[_LAST]
        with st.container(key="plan" if key in session.memo else "outdated"):
            page.show_all(fleets.plan_lead(plan, about))
            _take_away(page, plan, about)
            page.show_all(fleets.plan_details(plan))
    page.reproduce(command, recipe)


def _offer(page: Page, key: object, path: str, terms: dict[str, Any]) -> None:
    if _LAST in page.session.choices:
        page.show(markup.heading("The settings have changed.", "The plan below is for the earlier ones."))
    else:
        question = "Which fleet meets the SLO for the least money?"
        page.show(markup.answer(question, page.session.source), markup.text(_HOW))
    if st.button("Find the cheapest fleet", type="primary", icon=":material/search:"):
        with page.problems():
            with page.progress("Planning") as progress:
                page.session.memo.keep(key, queuecast.plan(path, progress=progress, **terms))
            st.rerun()


def _terms(page: Page) -> dict[str, Any]:
    attainment = sidebar.attainment(page)
    left, right = st.columns(2)
    with left:
        spares = page.choice("spares", 0, st.number_input, "Spare replicas", step=1)
    with right:
        label = "Budget, USD/h"
        budget = page.choice(
            "budget", None, st.number_input, label, value=None, format="%g", placeholder="None"
        )
    pools = page.choice("pools", False, st.toggle, "Also try prefill and decode pools")
    return {"attainment": attainment, "spares": spares or None, "budget": budget, "pools": pools or None}


def _gpus(page: Page) -> list[str]:
    """Those to choose from. Their prices go into the scenario, so the other pages use them too."""
    session, names = page.session, sidebar.gpu_names(page)
    session.choices["gpus"] = [name for name in session.choices.get("gpus", _FIRST_GPUS) if name in names]
    gpus = page.choice("gpus", _FIRST_GPUS, st.multiselect, "GPUs to choose from", names, placeholder="All")
    columns = [column for _ in gpus[::2] for column in st.columns(2)]
    for name, column in zip(gpus, columns, strict=False):
        path: tuple[str, ...] = ("prices", name)
        path += ("per_hour",) * isinstance(session.get(path), dict)
        shipped = PRICES[name].per_hour if name in PRICES else None
        old = shipped if (own := session.get(path)) is None else float(own)
        label, blank = f"{label_text(name)}, USD/h", None if old is None else "min"
        new = page.widget(f"price {name}", old, column.number_input, label, value=blank, step=0.05)
        if new != old:
            session.set(path, new and round(new, 6))
    return gpus


def _take_away(page: Page, plan: "queuecast.Plan", source: str) -> None:
    if plan.scenario_toml is None:
        return
    session, document = page.session, tomllib.loads(plan.scenario_toml)
    with st.container(horizontal=True):
        download(
            "Download plan.toml", session.uploads.by_name(plan.scenario_toml), "plan.toml", type="primary"
        )
        if st.button("Try it in What-if", icon=":material/tune:"):
            session.use_scenario(document, source)
            st.switch_page(page.links["What-if"])
