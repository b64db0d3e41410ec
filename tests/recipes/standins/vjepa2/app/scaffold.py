import importlib


def main(app, args):
    importlib.import_module(f"app.{app}.train").main(args)
