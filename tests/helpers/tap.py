"""Stands between the proxy and a real engine, so that a test can act at a chosen call."""

from tests.helpers.stand_in import StandIn


class Pages:
    def __init__(self, engine):
        self.engine = engine

    def get(self, path):
        return self.engine.request(path)


class Tap(StandIn):
    """`after` gets the path of each POST once the engine has answered it, and before the proxy hears of that.

    `rewrite` may change each body on its way to the engine.
    """

    def __init__(self, engine, after=lambda path: None, rewrite=lambda body: body):
        def relay(call):
            answer = engine.request(call.path, rewrite(call.body))
            self.answers.append((call.path, answer))
            after(call.path)
            call.send_json(answer.text.encode(), answer.status, **{"Content-Type": answer.headers["Content-Type"]})

        self.answers = []
        super().__init__(relay)
        self.pages = Pages(engine)
