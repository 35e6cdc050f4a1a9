package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// These cases measure the memory for what is written, which can be far more than what is read.

const (
	// The sizes are those for the default value of -events.
	defaultEvents    = 50_000
	manyElements     = 300_000
	surplusRows      = 2_600_000
	controlBytes     = 16_000_000
	controlDocuments = 8
	listedEvents     = 100_000
	manyColumns      = 100
)

func scaled(size, events int) int {
	return max(1, size/100*min(events, defaultEvents)/(defaultEvents/100))
}

var largeRowsCase = benchCase{
	name: "memory-rows", rounds: memoryRounds, measure: measureLargeRows,
	about: func(events int) string {
		return fmt.Sprintf("documents of %d elements, %d documents of %d control characters, a rebuild with %d surplus child rows, and a list of %d parked events",
			scaled(manyElements, events), controlDocuments, scaled(controlBytes, events), scaled(surplusRows, events), scaled(listedEvents, events))
	},
}

// mappedSink parks bad events, and maps the orders with the given keys.
func mappedSink(lanes int, keys string) string {
	return fmt.Sprintf("    on_bad_event: park\n    lanes: %d\n", lanes) + strings.Replace(mirrorSink, "{}", "{"+keys+"}", 1)
}

func childSink(columns string) string {
	return mappedSink(1, "columns: {n: integer}, children: {"+childTable+": {path: items, columns: {"+columns+"}}}")
}

const oneColumn = "v: {path: ., type: integer}"

func measureLargeRows(ctx context.Context, r *round) (figures []figure, err error) {
	for i, measure := range []func(*round, context.Context) ([]figure, error){
		(*round).measureLongIDs, (*round).measureManyColumns, (*round).measureControlCharacters, (*round).measureSurplusRows, (*round).measureList,
	} {
		err := r.part(ctx, fmt.Sprint(i), func(part *round) error {
			found, err := measure(part, ctx)
			figures = append(figures, found...)
			return err
		})()
		if err != nil {
			return nil, err
		}
	}
	return figures, nil
}

// measureLongIDs has a document whose rows are just below the limit, and one whose rows are more than twice that.
func (r *round) measureLongIDs(ctx context.Context) ([]figure, error) {
	items := slices.Repeat(bson.A{1}, scaled(manyElements, r.events))
	documents := []bson.M{{"_id": strings.Repeat("a", 400), "items": items}, {"_id": strings.Repeat("b", 1000), "items": items}}
	used, err := r.drainDocuments(ctx, childSink(oneColumn), documents)
	if err != nil {
		return nil, err
	}
	if err := r.wantCount(ctx, childTable+" where parent_id like 'a%'", len(items)); err != nil {
		return nil, err
	}
	// The second document has either all of its rows or an entry.
	if err := r.wantCount(ctx, "(select from "+mirrorTable+" union all select from tidemark.parked) found", len(documents)); err != nil {
		return nil, err
	}
	if err := r.exec(ctx, "update "+childTable+" set v = 2"); err != nil {
		return nil, err
	}
	rebuilt, err := meter(ctx, r.Rig, r.Binary(), "rebuild")
	if err != nil {
		return nil, err
	}
	return slices.Concat(memoryFigures("long _id", used), memoryFigures("long _id, rebuilt", rebuilt)), r.wantCount(ctx, childTable+" where v <> 1", 0)
}

func (r *round) measureManyColumns(ctx context.Context) ([]figure, error) {
	var columns []string
	for i := range manyColumns {
		columns = append(columns, fmt.Sprintf("c%d: integer", i))
	}
	items := slices.Repeat(bson.A{bson.M{"c0": 1}}, scaled(manyElements, r.events))
	used, err := r.drainDocuments(ctx, childSink(strings.Join(columns, ", ")), []bson.M{{"_id": 1, "items": items}})
	if err != nil {
		return nil, err
	}
	return memoryFigures("100 columns", used), r.wantCount(ctx, childTable+" where c0 = 1", len(items))
}

// controlCharacters returns documents whose JSON is six times their size.
func controlCharacters(size int) (documents []bson.M) {
	text := strings.Repeat("\x01", size)
	for i := range controlDocuments {
		documents = append(documents, bson.M{"_id": i, "text": text})
	}
	return documents
}

func (r *round) measureControlCharacters(ctx context.Context) ([]figure, error) {
	size := scaled(controlBytes, r.events)
	written, err := r.drainDocuments(ctx, mappedSink(4, ""), controlCharacters(size))
	if err != nil {
		return nil, err
	}
	if err := r.wantCount(ctx, fmt.Sprintf("%s where doc->>'text' = repeat(chr(1), %d)", mirrorTable, size), controlDocuments); err != nil {
		return nil, err
	}
	verified, err := r.verify(ctx, controlDocuments)
	if err != nil {
		return nil, err
	}
	if err := r.configure("now", mappedSink(1, "columns: {text: integer}")); err != nil {
		return nil, err
	}
	parked, err := meter(ctx, r.Rig, r.Binary(), "rebuild")
	if err != nil {
		return nil, err
	}
	const what = "control characters"
	return slices.Concat(memoryFigures(what, written), memoryFigures(what+", verified", verified), memoryFigures(what+", parked", parked)),
		r.wantCount(ctx, "tidemark.parked", controlDocuments)
}

func (r *round) measureSurplusRows(ctx context.Context) ([]figure, error) {
	const parents = 200
	var documents []bson.M
	for i := range parents {
		documents = append(documents, bson.M{"_id": i, "items": bson.A{1}})
	}
	if _, err := r.drainDocuments(ctx, childSink(oneColumn), documents); err != nil {
		return nil, err
	}
	addSurplus := fmt.Sprintf("insert into %s (parent_id, position) select id, i from %s, generate_series(1, %d) i",
		childTable, mirrorTable, scaled(surplusRows, r.events)/parents)
	if err := r.exec(ctx, addSurplus); err != nil {
		return nil, err
	}
	used, err := meter(ctx, r.Rig, r.Binary(), "rebuild")
	if err != nil {
		return nil, err
	}
	return memoryFigures("surplus rows", used), r.wantCount(ctx, childTable, parents)
}

func (r *round) measureList(ctx context.Context) ([]figure, error) {
	documents := make([]bson.M, scaled(listedEvents, r.events))
	for i := range documents {
		documents[i] = bson.M{"_id": i, "n": "no number"}
	}
	if _, err := r.drainDocuments(ctx, childSink(oneColumn), documents); err != nil {
		return nil, err
	}
	used, err := meter(ctx, r.Rig, r.Binary(), "dlq", "list", "--json")
	if listed := strings.Count(used.Output, `"number"`); err == nil && listed != len(documents) {
		err = fmt.Errorf("%d of %d parked events were listed", listed, len(documents))
	}
	return memoryFigures("dlq list", used), err
}

var largeRecordsCase = benchCase{
	name: "memory-records", rounds: memoryRounds, measure: measureLargeRecords,
	about: func(events int) string {
		return fmt.Sprintf("%d documents of %d control characters into Kafka, and as many smaller ones", controlDocuments, scaled(controlBytes, events))
	},
}

// By default the larger documents pass the limit for a record, and the smaller ones are just below it.
func measureLargeRecords(ctx context.Context, r *round) (figures []figure, err error) {
	if err := r.startKafka(ctx); err != nil {
		return nil, err
	}
	for _, format := range []string{"tidemark", "debezium"} {
		err := r.part(ctx, format, func(part *round) error {
			size := scaled(controlBytes, r.events)
			documents := controlCharacters(size)
			for _, smaller := range controlCharacters(size * 7 / 12) {
				documents = append(documents, bson.M{"_id": len(documents), "text": smaller["text"]})
			}
			sink := "    on_bad_event: park\n    kafka: {brokers: '${KAFKA_BROKERS}', collections: [orders], compression: zstd, format: " + format + "}\n"
			used, err := part.drainDocuments(ctx, sink, documents)
			figures = append(figures, memoryFigures(format, used)...)
			if err != nil {
				return err
			}
			return part.wantPublishedOrParked(ctx, len(documents))
		})()
		if err != nil {
			return nil, err
		}
	}
	return figures, nil
}

func (r *round) wantPublishedOrParked(ctx context.Context, documents int) error {
	status, err := r.Status(ctx)
	found := int(status.Parked)
	if err == nil && found < documents {
		err = r.ReadTopic(ctx, r.topic(), func(_, _ []byte) error {
			found++
			return nil
		})
	}
	if err == nil && found != documents {
		return fmt.Errorf("%d of %d documents are published or parked", found, documents)
	}
	return err
}

// drainDocuments measures a new stream into the sink, with the documents as its backlog.
func (r *round) drainDocuments(ctx context.Context, sink string, documents []bson.M) (usage, error) {
	if err := r.beginStreamInto(ctx, sink); err != nil {
		return usage{}, err
	}
	if _, err := r.orders.InsertMany(ctx, documents); err != nil {
		return usage{}, fmt.Errorf("insert documents: %w", err)
	}
	return meter(ctx, r.Rig, r.Binary(), "run", "--once")
}

func (r *round) wantCount(ctx context.Context, from string, want int) error {
	var got int
	if err := r.Postgres.QueryRow(ctx, "select count(*) from "+from).Scan(&got); err != nil {
		return fmt.Errorf("count %s: %w", from, err)
	}
	if got != want {
		return fmt.Errorf("there are %d rows in %s, and there should be %d", got, from, want)
	}
	return nil
}

func memoryFigures(what string, used usage) []figure {
	return []figure{peakMemory(what+": peak MiB", used, hugeMemoryGoal), seconds(what+": seconds", used)}
}
