package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidemark-cdc/tidemark/internal/config"
	"github.com/tidemark-cdc/tidemark/internal/mapper"
)

const maskKeyTimeout = 30 * time.Second

// errLedgerUnread marks an error of wiring that is an outage, and no fault of the file.
var errLedgerUnread = errors.New("the ledger cannot be read")

// chooseMaskKey returns the key that a sink masks with: the bytes of mask_key as they are.
//
// The first release read a key file that begins with a byte order mark as text, which gives another key. A
// sink whose tables were filled so keeps that key, because its digests may have been joined with others. Only
// for such a file is the ledger asked. A wrong answer cannot mix two keys in a table, since the key is a part of
// the fingerprint that every holder checks.
func chooseMaskKey(ctx context.Context, pool *pgxpool.Pool, sink config.Sink) (config.Secret, error) {
	p := sink.Postgres
	fingerprints := fingerprintsWithTextKey(p)
	if len(fingerprints) == 0 {
		return p.MaskKey, nil
	}
	filled, err := ledgerHasAny(ctx, pool, fingerprints)
	if err != nil {
		return "", fmt.Errorf("postgres.mask_key: its file begins with a byte order mark, so the key depends on how the tables were masked, and %w: %w",
			errLedgerUnread, err)
	}
	if filled {
		slog.Warn("the file of mask_key begins with a byte order mark. The tables were masked with its text and not its bytes, so that stays the key "+
			"while one of them keeps its mapping. To keep it for good, save the text as UTF-8 without the mark", "sink", sink.Name)
		return p.MaskKeyAsText, nil
	}
	slog.Warn("the file of mask_key begins with a byte order mark, which is a part of the key, as all its bytes are. "+
		"If the key is meant to be text, save it as UTF-8 without the mark", "sink", sink.Name)
	return p.MaskKey, nil
}

// fingerprintsWithTextKey returns the fingerprint under MaskKeyAsText of each table whose rows depend on the key.
func fingerprintsWithTextKey(p config.Postgres) (fingerprints []string) {
	if p.MaskKeyAsText == "" {
		return nil
	}
	for _, table := range p.Tables {
		spec := table.Mapping
		if _, err := mapper.Compile(spec); !errors.Is(err, mapper.ErrNoMaskKey) {
			continue
		}
		spec.MaskKey = []byte(p.MaskKeyAsText.Reveal())
		compiled, _ := mapper.Compile(spec) // package config has checked it
		fingerprints = append(fingerprints, compiled.Fingerprint())
	}
	return fingerprints
}

// ledgerHasAny looks in the plans of all streams, so that it finds a renamed stream's and a Kafka partition's too.
func ledgerHasAny(ctx context.Context, pool *pgxpool.Pool, fingerprints []string) (found bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, maskKeyTimeout)
	defer cancel()
	var hasLedger bool
	err = pool.QueryRow(ctx, `select to_regclass('tidemark.lanes') is not null`).Scan(&hasLedger)
	if err != nil || !hasLedger {
		return false, err
	}
	const search = `select exists (select from tidemark.lanes, unnest($1::text[]) fingerprint where strpos(state::text, '"' || fingerprint) > 0)`
	err = pool.QueryRow(ctx, search, fingerprints).Scan(&found)
	return found, err
}
