package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
)

var longWalksCase = benchCase{
	name: "memory-copy", rounds: memoryRounds, measure: measureLongWalks,
	about: func(events int) string {
		return fmt.Sprintf("the copy and the verify of %d documents of about 470 bytes, beside %d", longFactor*events, events)
	},
}

// walks is what the copy and the verify of one collection took.
type walks struct{ copy, verify usage }

func measureLongWalks(ctx context.Context, r *round) ([]figure, error) {
	var short, long walks
	collectionOf := func(count int, used *walks) func() error {
		return r.part(ctx, fmt.Sprint(count), func(part *round) (err error) {
			if err := part.beginCopy(ctx, count, 0); err != nil {
				return err
			}
			used.copy, err = part.copy(ctx, count)
			if err != nil {
				return err
			}
			used.verify, err = part.verify(ctx, count)
			return err
		})
	}
	if err := r.inTurn(collectionOf(r.events, &short), collectionOf(longFactor*r.events, &long)); err != nil {
		return nil, err
	}
	return slices.Concat(growth("copy", short.copy, long.copy), growth("verify", short.verify, long.verify)), nil
}

func growth(what string, short, long usage) []figure {
	return []figure{
		seconds(what+": seconds, short", short),
		seconds(what+": seconds, long", long),
		{name: what + ": ratio of times", value: long.Wall.Seconds() / short.Wall.Seconds(), decimals: 1},
		peakMemory(what+": peak MiB, short", short, memoryGoal),
		peakMemory(what+": peak MiB, long", long, memoryGoal),
		peakRatio(what+": ratio of peaks", long, short),
	}
}

// verify measures `tidemark verify`, which must check so many documents and find nothing. With no
// other process running, it does the work itself.
func (r *round) verify(ctx context.Context, count int) (usage, error) {
	if err := r.settle(ctx); err != nil {
		return usage{}, err
	}
	used, err := meter(ctx, r.Rig, r.Binary(), "verify", "--json")
	if err != nil {
		return usage{}, err
	}
	var reply struct {
		Streams []struct{ Tables []struct{ Checked int } }
	}
	err = json.Unmarshal([]byte(used.Output), &reply)
	if err != nil || len(reply.Streams) != 1 || len(reply.Streams[0].Tables) != 1 || reply.Streams[0].Tables[0].Checked != count {
		return usage{}, fmt.Errorf("verify did not check one table of %d documents: %s", count, used.Output)
	}
	return used, nil
}
