"""What an outbox still holds."""

from cell.records.outbox import DeliveryState


def backlog(outbox):
    return {name: depth.pending for name, depth in outbox.depths().items() if depth.pending}


def rejected(outbox, destination):
    return list(outbox.each(destination, DeliveryState.REJECTED))
