package mongodb

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/namelist"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/server"
)

// auditImages warns of the collections that a pattern selects and that lack the images which the stream needs. Such a
// collection can appear at any time, and its first update halts the stream for all the others. The server is asked only
// about the new ones, and about a few of those that lacked images before.
func (f *feed) auditImages(ctx context.Context) (warnings []string, err error) {
	lacks := map[pipeline.Namespace]bool{}
	var ask []pipeline.Namespace
	for _, c := range f.auditor.existing() {
		if w := f.watched.Find(c.Namespace); !c.Selected || w.Named || !f.stream.Settings.NeedsPostImage(w) {
			continue
		}
		lacked, known := f.lacksImages[c.Namespace]
		lacks[c.Namespace] = lacked
		if !known || (lacked && len(ask) < databasesPerAudit) {
			ask = append(ask, c.Namespace)
		}
	}
	found, _, err := f.client.DescribeCollections(ctx, ask)
	if err != nil {
		return nil, err
	}
	for _, ns := range ask {
		lacks[ns] = found[ns].LacksImages()
	}
	f.lacksImages = lacks

	lacking := map[string]pipeline.Namespace{}
	for ns := range lacks {
		if lacks[ns] {
			lacking[ns.String()] = ns
		}
	}
	if len(lacking) == 0 {
		return nil, nil
	}
	names := slices.Sorted(maps.Keys(lacking))
	return []string{fmt.Sprintf("MongoDB keeps no images of %s, so an update there will halt the stream. Turn them on for each, as in %s",
		namelist.Join(names), server.EnableImages(lacking[names[0]]))}, nil
}

// checkRequiredImages keeps a stream from starting while a collection lacks the images that a need's ImagesFor asks for.
// Halting at its first update would be too late, since that update's image cannot be made afterwards.
func (f *feed) checkRequiredImages(ctx context.Context) error {
	var required []pipeline.Namespace
	for _, c := range f.auditor.existing() {
		if c.Selected && f.watched.Find(c.Namespace).ImagesFor != "" {
			required = append(required, c.Namespace)
		}
	}
	found, _, err := f.client.DescribeCollections(ctx, required)
	if err != nil {
		return err
	}
	lacking := slices.DeleteFunc(required, func(ns pipeline.Namespace) bool { return !found[ns].LacksImages() })
	if len(lacking) == 0 {
		f.hasImages = true
		return nil
	}
	slices.SortFunc(lacking, func(a, b pipeline.Namespace) int { return strings.Compare(a.String(), b.String()) })
	var names []string
	for _, ns := range lacking {
		names = append(names, ns.String())
	}
	return &recovery.Fault{
		Cause:  recovery.Misconfigured,
		Err:    fmt.Errorf("MongoDB keeps no before-images (pre-images) of %s, and %s needs them", namelist.Join(names), f.watched.Find(lacking[0]).ImagesFor),
		Remedy: "Turn them on for each, as in " + server.EnableImages(lacking[0]),
	}
}
