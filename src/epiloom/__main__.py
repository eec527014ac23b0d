import atexit
import gc


def main() -> None:
    # Loading JAX and tracing make millions of objects and little garbage. By default, looking for
    # it takes a fifth of a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    from epiloom.cli.main import app

    app()


if __name__ == "__main__":
    main()
