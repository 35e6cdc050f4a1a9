package history

import (
	"errors"
	"testing"

	"github.com/tidemark-cdc/tidemark/checkpoint"
)

func TestAShardListRemembersWhenItLastLostAShard(t *testing.T) {
	at := func(second uint32, names ...string) ShardList {
		return ShardList{Names: names, Seen: checkpoint.NewTime(second, 0)}
	}
	grown := at(1, "a").followedBy(at(2, "a", "b"))
	swapped := grown.followedBy(at(3, "a", "c"))
	later := swapped.followedBy(at(4, "a", "c"))
	if grown.LastRemoval != 0 || swapped.LastRemoval != swapped.Seen || later.LastRemoval != swapped.Seen {
		t.Errorf("got %+v, %+v and %+v", grown, swapped, later)
	}
}

func TestStoredNotesKeepTheirForm(t *testing.T) {
	const stored = `{"format":1,"cluster":"65a1","shards":{"names":["a"],"seen":"999.1","shrank":"998.1"},"uuids":{"shop.orders":"00ff"},` +
		`"witness":{"namespace":"shop.orders","time":"1000.3"},"lenient_until":"1001.1","owners":{"shop.orders":{"01":"02"}}}`
	n, err := decodeNotes([]byte(stored))
	if err != nil || string(n.Encode()) != stored || n.LastEvent.Time != checkpoint.NewTime(1000, 3) {
		t.Fatalf("the notes came back as %s: %v", n.Encode(), err)
	}
	if got, want := string(Notes{}.Encode()), `{"format":1}`; got != want {
		t.Fatalf("empty notes are %s, want %s", got, want)
	}
	if _, err := decodeNotes([]byte(`{"format":2}`)); !errors.Is(err, checkpoint.ErrFormat) {
		t.Fatalf("newer notes gave %v", err)
	}
}
