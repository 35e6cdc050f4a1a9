package docs

import (
	"flag"
	"fmt"
	"html"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

var redraw = flag.Bool("redraw", false, "write speed.svg from the table in performance.md")

// speedRow matches a row of the Speed table: the workload, tidemark's rate, the baseline and the baseline's rate.
var speedRow = regexp.MustCompile(`(?m)^\| ([^|]+) \| ([\d,]+) \| ([^|]+) \| ([\d,]+) \|`)

const (
	chartWidth, margin, longestBar = 760, 12, 380
	rowHeight, barHeight           = 66, 16
)

func TestChartShowsTheTable(t *testing.T) {
	_, section, _ := strings.Cut(read(t, "performance.md"), "\n## Speed\n")
	section, _, _ = strings.Cut(section, "\n## ")
	rows := speedRow.FindAllStringSubmatch(strings.ReplaceAll(section, "`", ""), -1)
	if len(rows) == 0 {
		t.Fatal("performance.md has no table under Speed")
	}
	if chart := draw(rows); *redraw {
		if err := os.WriteFile("speed.svg", []byte(chart), 0o600); err != nil {
			t.Fatal(err)
		}
	} else if read(t, "speed.svg") != chart {
		t.Error("speed.svg does not show the table in performance.md; run make chart")
	}
}

func draw(rows [][]string) string {
	fastest := 1
	for _, row := range rows {
		fastest = max(fastest, rateOf(row[2]), rateOf(row[4]))
	}
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13" fill="#1f2328">
<title>Events a second, beside each baseline</title>
<rect width="100%%" height="100%%" fill="#fff"/>
`, chartWidth, len(rows)*rowHeight+margin)
	bar := func(y int, rate, who, colour string) {
		width := longestBar * rateOf(rate) / fastest
		fmt.Fprintf(&svg, `<rect x="%d" y="%d" width="%d" height="%d" fill="%s"/><text x="%d" y="%d">%s/s, %s</text>`+"\n",
			margin, y, width, barHeight, colour, margin+width+6, y+barHeight-3, rate, html.EscapeString(who))
	}
	for i, row := range rows {
		y := margin + i*rowHeight
		fmt.Fprintf(&svg, `<text x="%d" y="%d" font-weight="bold">%s</text>`+"\n", margin, y+12, html.EscapeString(row[1]))
		bar(y+18, row[2], "tidemark", "#0b6e99")
		bar(y+20+barHeight, row[4], row[3], "#aab2bb")
	}
	return svg.String() + "</svg>\n"
}

func rateOf(text string) int {
	n, _ := strconv.Atoi(strings.ReplaceAll(text, ",", "")) // speedRow lets only digits through
	return n
}
