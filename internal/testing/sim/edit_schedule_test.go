package sim_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/testing/sim"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// editSchedule is a schedule in which people edit the file, start processes with an older file or another
// database, and truncate the table. The operator does what the halts advise.
type editSchedule struct {
	schedule
	keys int
	// files holds each version of the file, and edits when it was made.
	files []sim.File
	edits []time.Time
}

func runEditSchedule(t *testing.T, seed uint64) {
	d := newRandom(seed, "schedule")
	s := &editSchedule{schedule: schedule{t: t, settled: make(chan struct{})}, keys: 2 + d.IntN(4)}
	s.faultPicker = faultPicker{seed: seed, world: sim.NewWithFiles(t), rarity: 24 << d.IntN(5), faultsEnd: time.Now().Add(faultPeriod), copies: true}
	if d.oneIn(2) {
		s.policy.OnMappingChange = recovery.Rebuild
	}
	s.planEdits(d)
	for n := range 3 * s.keys {
		s.change(d, "old"+strconv.Itoa(n))
	}
	s.world.Script(s.behavior)

	s.run(1+d.IntN(2), s.supervise, s.settle, s.write)
}

func pick[T any](d random, choices ...T) T { return choices[d.IntN(len(choices))] }

func (s *editSchedule) planEdits(d random) {
	f := sim.File{Database: "shop", From: "a", TableMapping: "t0", Names: []string{"a"}, TopicMapping: "k0"}
	f.TopicRefill = pick(d, pipeline.RefillPublish, pipeline.RefillPublish, pipeline.RefillRepeat)
	for at := time.Now(); at.Before(s.faultsEnd); at = at.Add(d.upTo(faultPeriod / 2)) {
		s.files, s.edits = append(s.files, f), append(s.edits, at)
		for range 1 + d.IntN(2) {
			edit(d, &f, len(s.files))
		}
	}
}

func edit(d random, f *sim.File, version int) {
	switch d.IntN(10) {
	case 0, 1:
		f.Database = pick(d, "shop", "")
	case 2:
		f.From = pick(d, "", "a", "b")
	case 3:
		f.TableMapping = "t" + strconv.Itoa(version)
	case 4:
		f.TopicMapping = "k" + strconv.Itoa(version)
	case 5:
		f.WithExcludedField = pick(d, "", "a", "c")
	default:
		f.Names = slices.DeleteFunc(slices.Clone(sim.Collections), func(string) bool { return !d.oneIn(3) })
		f.Pattern = pick(d, "", "[a]", "[ab]", "[bc]", "[abc]")
		if len(f.Names) == 0 && f.Pattern == "" {
			f.Pattern = "[abc]"
		}
	}
}

func (s *editSchedule) newest() int {
	later, _ := slices.BinarySearchFunc(s.edits, time.Now().Add(1), time.Time.Compare)
	return later - 1
}

func (s *editSchedule) change(d random, name string) {
	s.world.Transact(sim.Change{Name: name, Collection: pick(d, sim.Collections...), Key: strconv.Itoa(d.IntN(s.keys)), Delete: d.oneIn(3)})
}

func (s *editSchedule) write() {
	d := newRandom(s.seed, "writes")
	for n := 0; s.faultsActive(); n++ {
		if d.oneIn(60) {
			s.world.Truncate()
		}
		s.change(d, strconv.Itoa(n))
		time.Sleep(d.upTo(400 * time.Millisecond))
	}
}

// supervise starts one process after another. Only the last file outlasts the faults.
func (s *editSchedule) supervise(slot int) {
	for n := 0; s.faultsActive() || slot == 0; n++ {
		name := fmt.Sprintf("%c%d", 'a'+slot, n)
		d := newRandom(s.seed, name)
		select {
		case <-s.settled:
			return
		case <-time.After(d.upTo(600 * time.Millisecond)):
		}
		version := s.newest()
		if s.faultsActive() && d.oneIn(4) {
			version = d.IntN(version + 1)
		}
		file := s.files[version]
		stray := s.faultsActive() && d.oneIn(5) && len(s.world.Ledger()) > 0 && !slices.ContainsFunc(s.files, func(f sim.File) bool { return f.Database == "" })
		if stray {
			file.Database = "staging"
		}
		options := []pipeline.Option{sim.Quiet, pipeline.WithLease(lease), pipeline.WithPolicy(s.policy), pipeline.WithLanes(1 + d.IntN(2))}
		p := s.world.ProcessWith(name, file).Run(options...)
		s.awaitEnd(d, p, stray || version < len(s.files)-1)
		err := p.Wait()
		fault, _ := errors.AsType[*recovery.Fault](err)
		switch {
		case err == nil, stray && fault != nil && fault.Cause == recovery.SourceChanged:
		case fault == nil || fault.Cause != recovery.MappingChanged:
			s.t.Errorf("Run of %s gave up: %v", name, err)
		case version == s.newest() && strings.Contains(fault.Remedy, "pipeline.Rebuild"):
			// It may fail for a fault or a later edit. The stream then halts again.
			operator := s.world.ProcessWith(name+"'s operator", file).RunCommand(func(ctx context.Context, source pipeline.Source, sink pipeline.Sink) error {
				_, err := pipeline.Rebuild(ctx, sim.Stream, source, sink, nil, options...)
				return err
			})
			s.awaitEnd(d, operator, s.faultsActive())
		}
	}
}

// settle waits until the sink is as the last file says.
func (s *editSchedule) settle() {
	for deadline := time.Now().Add(settleTimeout); !s.t.Failed(); time.Sleep(500 * time.Millisecond) {
		wrong, status := s.world.FileDifferences(s.files[len(s.files)-1]), s.world.Status()
		if len(wrong) == 0 && status.State == pipeline.StateRunning && len(status.Walks) == 0 {
			return
		}
		if time.Now().After(deadline) {
			s.t.Errorf("%s after the last edit, the status is %+v\n%s", settleTimeout, status, strings.Join(wrong, "\n"))
		}
		s.world.Tick()
	}
}
