package mongodb

import (
	"testing"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
)

func TestSinkThatNamesWhatTheSourceCannotGiveIsRejected(t *testing.T) {
	for _, tc := range []struct {
		on   watch.Scope
		name string
		want string
	}{
		{watch.Scope{}, "orders", `the source watches a whole cluster, so "orders" must be DATABASE.COLLECTION`},
		{watch.Scope{Database: "shop", Collection: "orders"}, "customers", `the sink needs the collection "customers", but the source watches only "orders"`},
		{watch.Scope{Database: "shop"}, "", `"" is not a valid collection name`},
		{watch.Scope{Database: "shop"}, "system.views", "shop.system.views belongs to the server, and change streams do not show it"},
	} {
		_, err := newSource(nil, tc.on, nil).Feed(pipeline.Request{Needs: []pipeline.Need{{Collection: tc.name}}})
		if err == nil || err.Error() != tc.want {
			t.Errorf("%q on %v: got %v, want %s", tc.name, tc.on, err, tc.want)
		}
	}
}

func TestNeedsThatShareACollectionMustAgreeOnItsKey(t *testing.T) {
	source := newSource(nil, watch.Scope{Database: "shop"}, nil)
	byKey := pipeline.Need{Collection: "orders", DocumentKey: true}
	if _, err := source.Feed(pipeline.Request{Needs: []pipeline.Need{{Collection: "orders"}, byKey}}); err == nil {
		t.Error("one collection was accepted with two kinds of key")
	}
	if _, err := source.Feed(pipeline.Request{Needs: []pipeline.Need{{Collection: "customers"}, byKey}}); err != nil {
		t.Error(err)
	}
}
