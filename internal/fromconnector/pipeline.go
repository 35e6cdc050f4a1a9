package fromconnector

import (
	"errors"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// stages is what an aggregation pipeline on a change stream does.
type stages struct {
	// match holds the conditions of the $match stages that come before any other stage.
	match eventFilter
	// removed lists the fields of the document that $project or $unset removes.
	removed []string
	// projected lists the fields of the event that a last $project keeps.
	projected []string
	hasOthers bool
}

func (s stages) onlyMatches() bool { return !s.hasOthers && len(s.removed)+len(s.projected) == 0 }

var errOtherStages = errors.New("has a stage that tidemark has no counterpart of; only $match and a $project of the document are carried over")

func parsePipeline(text string) (s stages, _ error) {
	var all []bson.D
	if err := unmarshalShellJSON(text, &all); err != nil {
		return s, err
	}
	for i, stage := range all {
		if len(stage) != 1 {
			return s, errors.New("has a stage without exactly one operator")
		}
		filter, isDocument := stage[0].Value.(bson.D)
		removed := removedFields(stage[0])
		switch {
		case stage[0].Key == "$match" && isDocument && s.onlyMatches():
			s.match = append(s.match, conjuncts(filter)...)
		case len(removed) > 0:
			s.removed = append(s.removed, removed...)
		case stage[0].Key == "$project" && i == len(all)-1 && len(keptFields(filter)) > 0:
			s.projected = keptFields(filter)
		default:
			s.hasOthers = true
		}
	}
	return s, nil
}

// conjuncts returns conditions that must all hold, with no $and among them.
func conjuncts(filter bson.D) (all eventFilter) {
	for _, condition := range filter {
		nested, ok := documents(condition.Value)
		if condition.Key != "$and" || !ok {
			all = append(all, condition)
			continue
		}
		for _, inner := range nested {
			all = append(all, conjuncts(inner)...)
		}
	}
	return all
}

// removedFields returns nothing unless all that the stage does is remove fields of the document.
func removedFields(stage bson.E) (paths []string) {
	var fields bson.A
	switch value := stage.Value.(type) {
	case string:
		fields = bson.A{value}
	case bson.A:
		fields = value
	case bson.D:
		for _, field := range value {
			if field.Value != false && field.Value != int32(0) {
				return nil
			}
			fields = append(fields, field.Key)
		}
	}
	for _, field := range fields {
		text, _ := field.(string)
		path, inDocument := strings.CutPrefix(text, documentPrefix)
		if !inDocument || stage.Key != "$project" && stage.Key != "$unset" {
			return nil
		}
		paths = append(paths, path)
	}
	return paths
}

// keptFields returns nothing unless all that a $project does is keep fields.
func keptFields(projection bson.D) (paths []string) {
	for _, field := range projection {
		if field.Value != true && field.Value != int32(1) {
			return nil
		}
		paths = append(paths, field.Key)
	}
	return paths
}

// keepOnly carries over a $project, which must keep all that the connector reads to publish a document.
func (d *draft) keepOnly(projected []string) error {
	var paths []string
	for _, field := range projected {
		if path, inDocument := strings.CutPrefix(field, documentPrefix); inDocument {
			paths = append(paths, path)
		}
	}
	switch {
	case d.sink().Unwrap.Deletes == "":
		return errors.New("has a $project that changes the event; one is carried over only with publish.full.document.only")
	case !slices.Contains(projected, "ns"), !slices.Contains(projected, "documentKey"):
		return errors.New("has a $project without ns or documentKey, so the connector's topics or keys are not the usual ones")
	case !slices.Contains(projected, "fullDocument") && !slices.Contains(paths, "_id"):
		return errors.New("has a $project without the document's _id, which a route's include_fields always keeps")
	}
	for i := range d.parts {
		d.parts[i].route.IncludeFields = paths
	}
	return nil
}

// pipeline carries over mongo-kafka's, which applies to copied documents as it does to inserts.
func (c *conversion) pipeline(watched pipeline.Namespace, updatesHaveDocuments bool) {
	text := c.get("pipeline")
	if text.value == "" {
		return
	}
	s, err := parsePipeline(text.value)
	if err != nil {
		c.leave(err.Error(), text.key)
		return
	}
	if len(s.match) > 0 {
		c.try(func() error { return c.publishMatching(s.match, watched, updatesHaveDocuments) }, text.key)
	}
	if s.hasOthers {
		c.leave(errOtherStages.Error(), text.key)
	}
	if len(s.projected) > 0 {
		c.try(func() error { return c.draft.keepOnly(s.projected) }, text.key)
	}
	if len(s.removed) > 0 {
		c.try(func() error {
			c.draft.addExcludedFields("*", s.removed...)
			return nil
		}, text.key)
		if c.draft.sink().Unwrap.Deletes == "" {
			c.leave("is carried over, but exclude_fields also removes the fields from updateDescription", text.key)
		}
	}
}
