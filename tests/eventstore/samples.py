from eventstore.records import Commit, Envelope, Stored


def envelope(id, stream="a", body=b"body"):
    return Envelope(id, stream, "note", 1, body)


def events(first, last, body=b"body", topic=None):
    return [Stored(seq, "noted", 1, 1.5, body, topic) for seq in range(first, last + 1)]


def append(writer, stream, count, **more):
    with writer.transaction():
        epoch, seq = writer.activate(stream).epoch, writer.head(stream).seq
        return writer.commit(Commit(stream, epoch, seq, events=events(seq + 1, seq + count), **more))
