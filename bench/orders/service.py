"""The service behind tripgate: tools/examples/batch_service.py, with the benchmark's work in place
of its printing. That folder must be on PYTHONPATH."""

import json
import threading

from http_service import Handler, serve
from tally import Tally

tally, tally_lock = Tally(), threading.Lock()


class OrderHandler(Handler):
    def handle_message(self, body: bytes) -> None:
        orders = []
        results = []
        for index, message in enumerate(json.loads(body)):
            try:
                order = message.get("body_json") or json.loads(message.get("body", ""))
                orders.append((message["id"], order))
            except ValueError:
                results.append({"index": index, "verdict": "dead-letter", "reason": "NotJson"})
        with tally_lock:
            tally.count(orders)
        self.answer(200, body=json.dumps({"results": results}).encode())


serve(OrderHandler)
