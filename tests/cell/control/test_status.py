from cell.control.status import Status, StatusFeed


def test_a_change_made_by_an_observer_is_heard_after_the_one_that_caused_it():
    feed, heard = StatusFeed(Status("plate")), []
    feed.subscribe(lambda status: status.barred or feed.update(barred="Not qualified"))
    feed.subscribe(lambda status: heard.append((status.recipe, status.barred)))
    feed.update(recipe="lid")
    assert heard == [("lid", None), ("lid", "Not qualified")]
    assert feed.current.barred
