import asyncio
import inspect

import pytest

try:
    from uvloop import run
except ImportError:
    from asyncio import run


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs a test that is a coroutine. An exception in any callback of its loop fails it."""
    if not inspect.iscoroutinefunction(pyfuncitem.obj):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(pyfuncitem.obj).parameters}
    unhandled = []

    async def test():
        asyncio.get_running_loop().set_exception_handler(lambda _, context: unhandled.append(context))
        async with asyncio.timeout(120):
            await pyfuncitem.obj(**arguments)

    run(test())
    assert not unhandled
    return True


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch, own_cache):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
