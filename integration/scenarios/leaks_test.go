package scenarios

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
)

const (
	// The tables mask these fields, and the topics exclude them.
	maskedMarker leakMarker = "Masked4Hw8Zr1Tn6"
	// The topics exclude this field, and no table maps it. The marker has no digits, so that it can pass for a field's name.
	excludedMarker leakMarker = "ExcludedqJyzFcxP"
	idMarker       leakMarker = "Identity9Lm2Gs7B"
	// These two must be found, which shows that the search can find something.
	ordinaryMarker leakMarker = "Ordinary6Dv1Xk8W"
	abortedMarker  leakMarker = "Aborted3Nq5Ce2Ru"
)

// The places that are searched.
const (
	leakInPostgres = "Postgres"
	leakInKafka    = "Kafka"
	leakInOutput   = "the commands' output"
	leakOnPage     = "the page"
)

// Each kind of sink is there twice. Those that park keep the process, and so the page, alive when the others halt.
const (
	leakTables = `  tables_%[1]s:
    on_bad_event: %[1]s
    postgres:
      url: %[2]q
      mask_key: 0123456789abcdef0123456789abcdef
      tables:
        orders_%[1]s:
          from: orders
          columns:
            email: {type: text, mask: sha256}
            aliases: {type: "text[]", mask: sha256}
            phone: {path: contact.phone, type: text, mask: sha256}
            contact: jsonb
            contact_text: {path: former, type: text}
            former_phone: {path: former.phone, type: text, mask: sha256}
            note: text
            code: text
            n: integer
          children:
            cards_%[1]s: {path: cards, columns: {number: {type: text, mask: sha256}, year: integer}}
`
	leakConstraints = `
create table orders_%[1]s (id text primary key, email text unique, aliases text[], phone text, contact jsonb, contact_text text,
	former_phone text, note text not null, code text unique, n integer check (n < 100));
create table cards_%[1]s (parent_id text, position integer, number text, year integer check (year > 2000), primary key (parent_id, position))`
	leakTopics = `  topics_%[1]s:
    on_bad_event: %[1]s
    kafka:
      brokers: %[2]q
      collections: [orders]
      format: %[3]s
      topic_prefix: %[1]s
      partitions: 1
      topic_config: {max.message.bytes: 20000}
      exclude_fields: {orders: [email, aliases, contact.phone, former.phone, cards.number, ssn, ssn_of, pin]}
`
)

// leakHunt drives a bridge's streams, and searches whatever they leave.
type leakHunt struct {
	*bridge
	// foreign has the topics of the scenarios that had the broker before.
	foreign []string
	running *integration.Process
	page    string
	// processes has every command that was started, by a name for messages.
	processes map[string]*integration.Process
	// found has the places in which each marker was seen.
	found map[leakMarker][]string
}

func (b *bridge) leaksNothingWithLookups() { b.huntLeaks("tidemark", "debezium") }

func (b *bridge) leaksNothingWithImages() {
	b.keepImages()
	b.file.Documents = "images"
	b.huntLeaks("mongo-kafka", "tidemark")
}

func (b *bridge) huntLeaks(parkingFormat, haltingFormat string) {
	b.pg = integration.StartPostgres(b.t)
	h := &leakHunt{bridge: b, foreign: b.everyTopic(), processes: map[string]*integration.Process{}, found: map[leakMarker][]string{}}
	b.file.Start, b.file.Lease, b.file.More = "", "5s", ""
	for policy, format := range map[string]string{"park": parkingFormat, "halt": haltingFormat} {
		b.sql(fmt.Sprintf(leakConstraints, policy))
		b.file.More += fmt.Sprintf(leakTables, policy, b.pg.URL()) + fmt.Sprintf(leakTopics, policy, strings.Join(b.kafka.Brokers(), ","), format)
	}
	b.file.More += "http: 127.0.0.1:0\n"
	b.abortRecord(&kgo.Record{Topic: b.topic("aborted"), Headers: []kgo.RecordHeader{{Key: "h", Value: []byte(abortedMarker.value())}}})

	h.throughACopy()
	h.throughChanges()
	h.throughARebuild()
	h.throughTriggers()
	h.running.WaitForOutput("events were parked")
	h.awaitPage("/status", "No sampled document has pin")
	b.stop(h.running)
	h.finish(0, "checkpoint", "skip", "tables_halt", "--yes")
	h.finish(0, "checkpoint", "skip", "topics_halt", "--yes")
	h.finish(0, "status")
	h.searchStored()
	h.wantNoDocumentKeyLogged()

	for marker, places := range map[leakMarker][]string{
		ordinaryMarker: {leakInPostgres, leakInKafka, leakInOutput},
		idMarker:       {leakInPostgres, leakInKafka, leakInOutput},
		abortedMarker:  {leakInKafka},
		h.nameMarker(): {leakOnPage},
	} {
		for _, place := range places {
			if !slices.Contains(h.found[marker], place) {
				b.t.Errorf("the search did not find %s in %s, where it belongs", marker, place)
			}
		}
	}
}

// nameMarker is the streams' name, which the page shows.
func (h *leakHunt) nameMarker() leakMarker { return leakMarker(h.file.Name) }

// leakID returns the _id of the order with that name.
func leakID(name string) string { return idMarker.value() + name }

// leakOrder returns an order that every sink takes, unless the changes spoil it.
func leakOrder(name string, changes bson.M) bson.M {
	masked, excluded := maskedMarker.value(), excludedMarker.value()
	order := bson.M{
		"_id": leakID(name), "email": masked + name, "aliases": bson.A{masked}, "contact": bson.M{"phone": masked},
		"cards": bson.A{bson.M{"number": masked, "year": 2030}}, "ssn": excluded,
		// No order has the excluded path "pin", so a warning looks for a path like it, and this one is.
		"ssn_of": bson.M{string(excludedMarker): bson.M{"pin": excluded}},
		"note":   ordinaryMarker.value(), "code": name, "n": 1,
	}
	maps.Copy(order, changes)
	return order
}

// leakSpoilers returns the changes that make an order a bad event, by name. A topic refuses only "too large",
// and a table refuses all the others.
func leakSpoilers() map[string]bson.M {
	masked := maskedMarker.value()
	return map[string]bson.M{
		"masked document":        {"email": bson.M{string(maskedMarker): masked}},
		"masked binary":          {"email": []byte(masked)},
		"masked pattern":         {"email": bson.Regex{Pattern: masked}},
		"masked array as text":   {"email": bson.A{masked}},
		"masked text as array":   {"aliases": masked},
		"masked nested array":    {"aliases": bson.A{bson.A{masked}}},
		"masked behind an array": {"contact": bson.A{bson.M{"phone": masked}}},
		"around a masked value":  {"former": bson.M{"phone": masked}},
		"masked and not unique":  {"email": masked + "first"},
		"sibling of a bad type":  {"n": ordinaryMarker.value()},
		"sibling fails a check":  {"n": 100},
		"sibling is null":        {"note": nil},
		"sibling is not unique":  {"code": "first"},
		"child's masked value":   {"cards": bson.A{bson.M{"number": bson.M{"digits": masked}}}},
		"child fails a check":    {"cards": bson.A{bson.M{"number": masked, "year": 1999}}},
		"child is no array":      {"cards": bson.M{"number": masked}},
		"child is nested":        {"cards": bson.A{bson.A{bson.M{"number": masked}}}},
		"too large":              {"noise": noise(30_000)},
	}
}

func (h *leakHunt) put(name string, changes bson.M) {
	h.t.Helper()
	_, err := h.orders.InsertOne(h.t.Context(), leakOrder(name, changes))
	h.must(err)
}

func (h *leakHunt) change(name string, update bson.M) {
	h.t.Helper()
	_, err := h.orders.UpdateByID(h.t.Context(), leakID(name), update)
	h.must(err)
}

func (h *leakHunt) throughACopy() {
	h.put("first", nil)
	for name, spoiler := range leakSpoilers() {
		h.put("the copy: "+name, spoiler) // after "first" in the order of _ids, so that keeps its unique values
	}
	h.run("text")
	h.awaitBadEvents()
	h.searchAll()

	h.stop(h.running)
	h.finish(0, "checkpoint", "skip", "tables_halt", "--yes")
	h.finish(0, "checkpoint", "skip", "topics_halt", "--yes")
	h.finish(0, "dlq", "drop", "tables_park")
	h.finish(0, "dlq", "drop", "topics_park")
	_, err := h.orders.DeleteMany(h.t.Context(), bson.M{"_id": bson.M{"$ne": leakID("first")}})
	h.must(err)
	h.finish(0, "run", "--once")
}

func (h *leakHunt) throughChanges() {
	h.run("json")
	masked, excluded := maskedMarker.value(), excludedMarker.value()
	h.put("second", nil)
	for _, update := range []bson.M{
		{"$set": bson.M{"email": masked + "changed", "ssn": excluded + "changed", "cards.0.number": masked + "changed"}},
		{"$set": bson.M{"contact.phone": masked + "changed", "ssn_of." + string(excludedMarker): bson.M{"0": excluded}}},
		{"$set": bson.M{"ssn_of." + string(excludedMarker) + ".0": bson.A{excluded, excluded}}},
		{"$push": bson.M{"aliases": masked, "cards": bson.M{"number": masked, "year": 2031}}},
		{"$unset": bson.M{"ssn_of." + string(excludedMarker): 1}},
	} {
		h.change("second", update)
	}
	_, err := h.orders.ReplaceOne(h.t.Context(), bson.M{"_id": leakID("second")}, leakOrder("second", nil))
	h.must(err)
	for name, spoiler := range leakSpoilers() {
		h.put("updated: "+name, nil)
		h.change("updated: "+name, bson.M{"$set": spoiler})
	}
	h.awaitBadEvents()
	h.finish(0, "dlq", "retry", "tables_park")
	h.finish(0, "dlq", "retry", "topics_park")
	h.searchAll()
}

func (h *leakHunt) throughARebuild() {
	h.sql(`update orders_park set email = null, contact = null`) // so that verify has differences to tell of
	h.finish(3, "verify", "tables_park")
	h.finish(0, "rebuild", "tables_park")
	h.finish(0, "rebuild", "topics_park")
	h.awaitBadEvents()
	h.searchAll()
}

// throughTriggers has a trigger quote its row under error codes that are no bad event, so the stream keeps trying.
func (h *leakHunt) throughTriggers() {
	h.sql(`create function quote_row() returns trigger language plpgsql as
		$$ begin raise 'refused: % %', old, new using errcode = tg_argv[0]; end $$`)
	refuse := func(code, trigger string, provoke func()) {
		h.sql(fmt.Sprintf(`create %s for each row execute function quote_row('%s')`, trigger, code))
		provoke()
		h.awaitPage("/status", "SQLSTATE "+code)
		h.searchStored()
		h.sql(`drop trigger refuse on orders_park`)
	}
	for i, c := range []struct{ code, trigger string }{
		{"P0001", "trigger refuse before insert on orders_park"},
		{"42501", "constraint trigger refuse after insert on orders_park initially deferred"},
	} {
		refuse(c.code, c.trigger, func() { h.put(fmt.Sprint("triggered ", i), nil) })
		h.awaitTrue(fmt.Sprintf(`select exists (select from orders_park where code = 'triggered %d')`, i))
	}

	// No event is to blame when a repair cannot delete a row.
	_, err := h.pg.Pool().Exec(h.t.Context(), `insert into orders_park (id, note) values ($1, '')`, leakID("stray"))
	h.must(err)
	var repair *integration.Process
	refuse("23001", "trigger refuse before delete on orders_park", func() { repair = h.begin("verify", "tables_park", "--repair") })
	h.wantExit(repair, repair.Wait(), 3)
	h.searchPage()
}

// begin starts a command at debug level, and keeps its output for the search.
func (h *leakHunt) begin(args ...string) *integration.Process {
	h.t.Helper()
	p := integration.StartProcess(h.t, h.command(slices.Concat(args, []string{"--log-level", "debug"})...))
	h.processes[fmt.Sprintf("command %d, %v", len(h.processes), args)] = p
	return p
}

func (h *leakHunt) finish(code int, args ...string) {
	h.t.Helper()
	p := h.begin(args...)
	h.wantExit(p, p.Wait(), code)
}

var leakPageURL = regexp.MustCompile(`url\W+(http://[\d.:]+)/`)

func (h *leakHunt) run(logFormat string) {
	h.t.Helper()
	h.running = h.begin("run", "--log-format", logFormat)
	h.running.WaitForOutput("http://")
	h.page = leakPageURL.FindStringSubmatch(h.running.Output())[1]
}

// awaitBadEvents waits until each spoilt order is parked, and the other two streams have halted.
func (h *leakHunt) awaitBadEvents() {
	h.t.Helper()
	for sink, count := range map[string]int{"tables_park": len(leakSpoilers()) - 1, "topics_park": 1} {
		h.awaitPage("/metrics", fmt.Sprintf("tidemark_parked_events{stream=\"%s/%s\"} %d\n", h.file.Name, sink, count))
	}
	h.awaitPage("/readyz", "tables_halt is halted: bad-event")
	h.awaitPage("/readyz", "topics_halt is halted: bad-event")
}

// awaitPage waits until a route has the text, and searches all that is served on the way.
func (h *leakHunt) awaitPage(route, text string) {
	h.t.Helper()
	integration.Eventually(h.t, route+" to have "+text, func() error {
		if !strings.Contains(h.searchPage()[route], text) {
			_, served := h.fetch(h.page + "/status")
			return fmt.Errorf("/status is %s", served)
		}
		return nil
	})
}

func (h *leakHunt) searchPage() map[string]string {
	h.t.Helper()
	replies := h.dumpEveryRoute(h.page)
	h.search(leakOnPage, replies)
	return replies
}

// searchAll runs each command that reports on the streams, and then searches every place.
func (h *leakHunt) searchAll() {
	h.t.Helper()
	for _, args := range [][]string{{"status"}, {"check"}, {"verify"}, {"dlq", "list"}} {
		for _, flags := range [][]string{nil, {"--json"}} {
			p := h.begin(slices.Concat(args, flags)...)
			p.Wait() // its exit code tells of the halts
			h.wantText(p.Output(), "tables_park", "topics_park")
		}
	}
	h.searchPage()
	h.searchStored()
}

func (h *leakHunt) searchStored() {
	h.t.Helper()
	h.search(leakInPostgres, h.dumpEveryTable())
	own := slices.DeleteFunc(h.everyTopic(), func(topic string) bool { return slices.Contains(h.foreign, topic) })
	h.search(leakInKafka, h.dumpUncommitted(own))
	output := map[string]string{}
	for name, p := range h.processes {
		output[name] = p.Output()
	}
	h.search(leakInOutput, output)
}

// wantNoDocumentKeyLogged looks for the _id as a resume token spells it. On a sharded cluster the shard key is next to
// it, and that may be a masked field. Only `status --json` gives the token.
func (h *leakHunt) wantNoDocumentKeyLogged() {
	h.t.Helper()
	inToken := leakSpellings{{"in a resume token", fmt.Sprintf("%X", idMarker)}}
	for name, p := range h.processes {
		if sight := inToken.findIn(p.Output()); sight != "" && !strings.HasSuffix(name, "[status --json]") {
			h.t.Errorf("%s has printed a document key %s", name, sight)
		}
	}
}

// search notes the markers that a place has, and reports the first sight of each that it must not have.
func (h *leakHunt) search(place string, texts map[string]string) {
	h.t.Helper()
	forbidden, allowed := []leakMarker{maskedMarker, excludedMarker}, []leakMarker{idMarker, ordinaryMarker, abortedMarker}
	if place == leakOnPage {
		forbidden, allowed = append(forbidden, idMarker, ordinaryMarker), []leakMarker{h.nameMarker()}
	}
	for _, marker := range slices.Concat(forbidden, allowed) {
		if slices.Contains(h.found[marker], place) {
			continue
		}
		spellings := marker.spellings()
		for name, text := range texts {
			sight := spellings.findIn(text)
			if sight == "" {
				continue
			}
			h.found[marker] = append(h.found[marker], place)
			if slices.Contains(forbidden, marker) {
				h.t.Errorf("%s has leaked to %s: %s has %s", marker, place, name, sight)
			}
			break
		}
	}
}
