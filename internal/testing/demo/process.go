package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/internal/testing/rig"
)

const (
	pollInterval = 50 * time.Millisecond
	waitLimit    = 2 * time.Minute // many times what any step takes on a loaded machine
	logName      = "tidemark.log"
)

// startTidemark starts `tidemark run` and waits until it is ready.
func (d *demo) startTidemark(ctx context.Context) error {
	log, err := os.Create(d.rig.Dir.Path(logName))
	if err != nil {
		return err
	}
	cmd := d.rig.Command(d.rig.Binary(), "run")
	cmd.Stderr = log
	d.tidemark, err = d.rig.Launch(cmd)
	if err := errors.Join(err, log.Close()); err != nil {
		return fmt.Errorf("start tidemark: %w", err)
	}
	if err := d.await(ctx, "tidemark to be ready", func() (bool, error) {
		exited := d.tidemark.Exited()
		text, err := os.ReadFile(log.Name())
		if exited {
			return false, errors.New("it has exited")
		}
		return bytes.Count(text, []byte("msg=ready")) >= max(1, d.streams), err
	}); err != nil {
		return err
	}
	d.say("Process %d is ready.", d.tidemark.PID())
	return nil
}

func (d *demo) awaitChanges(ctx context.Context, count int64) error {
	return d.await(ctx, fmt.Sprintf("%d changes to be written", count), func() (bool, error) {
		return d.shop.changes() >= count, nil
	})
}

func (d *demo) awaitStatus(ctx context.Context, what string, holds func(rig.Status) bool) (rig.Status, error) {
	var status rig.Status
	err := d.await(ctx, what, func() (done bool, err error) {
		status, err = d.rig.Status(ctx)
		if err == nil && status.State == "halted" {
			err = errors.New("the stream has halted")
		}
		return holds(status), err
	})
	return status, err
}

// await polls a condition. Its error has tidemark's log, which is about to be deleted.
func (d *demo) await(ctx context.Context, what string, holds func() (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, waitLimit)
	defer cancel()
	for {
		done, err := holds()
		if done && err == nil {
			return nil
		}
		if err == nil {
			if err = sleep.For(ctx, pollInterval); err == nil {
				continue
			}
		}
		log, _ := os.ReadFile(d.rig.Dir.Path(logName)) // the error stands without it
		return fmt.Errorf("wait for %s: %w; tidemark logged:\n%s", what, err, log)
	}
}
