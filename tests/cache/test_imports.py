from pathlib import Path

from support import run_python


def test_a_fork_waits_for_an_import_of_ours_on_another_thread():
    Path("slow.py").write_text("import __main__, time\n__main__.has_begun.set()\ntime.sleep(0.3)")
    script = """
        import signal, threading
        from dataurl_cache.cache.imports import import_between_forks
        has_begun = threading.Event()
        threading.Thread(target=import_between_forks, args=["slow"]).start()
        has_begun.wait()
        if not os.fork():
            signal.alarm(5)
            import slow
            os._exit(0)
        print(os.wait()[1])
    """
    assert run_python(script)[0] == 0
