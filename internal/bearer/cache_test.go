package bearer

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

var errDown = errors.New("the issuer is down")

// issuer numbers its tokens, which last an hour.
type issuer struct {
	delay   time.Duration
	down    atomic.Bool
	fetches atomic.Int64
}

func (i *issuer) fetch(ctx context.Context) (Token, error) {
	n := i.fetches.Add(1)
	select {
	case <-time.After(i.delay):
	case <-ctx.Done():
		return Token{}, ctx.Err()
	}
	if i.down.Load() {
		return Token{}, errDown
	}
	return Token{Value: strconv.FormatInt(n, 10), Life: time.Hour}, nil
}

// wantToken gets a token, and checks how long that took on the bubble's clock.
func wantToken(t *testing.T, c *cache, value string, wait time.Duration) *cachedToken {
	t.Helper()
	began := time.Now()
	token, err := c.get(t.Context())
	if err != nil || token.value != value || time.Since(began) != wait {
		t.Errorf("got %v and %v after %s, want the token %s after %s", token, err, time.Since(began), value, wait)
	}
	return token
}

func TestLoginsShareATokenAndDoNotWaitForItsRenewal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCache((&issuer{delay: time.Second}).fetch)
		var logins sync.WaitGroup
		for range 10 {
			logins.Go(func() { wantToken(t, c, "1", time.Second) })
		}
		logins.Wait()
		time.Sleep(31 * time.Minute)
		wantToken(t, c, "1", 0)
		time.Sleep(2 * time.Second)
		wantToken(t, c, "2", 0)
		time.Sleep(time.Hour - maxMargin)
		wantToken(t, c, "3", time.Second)
	})
}

func TestTokenIsUsedThroughAnOutageUntilItIsAboutToExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		from := new(issuer)
		c := newCache(from.fetch)
		wantToken(t, c, "1", 0)
		from.down.Store(true)
		time.Sleep(58 * time.Minute)
		for range 600 {
			wantToken(t, c, "1", 0)
			time.Sleep(100 * time.Millisecond)
		}
		if n := from.fetches.Load(); n < 5 || n > 40 {
			t.Errorf("600 logins in a minute have made %d fetches", n)
		}
		time.Sleep(45 * time.Second)
		for range 2 { // The second comes before the next fetch is due.
			if _, err := c.get(t.Context()); !errors.Is(err, errDown) {
				t.Errorf("got %v", err)
			}
		}
		from.down.Store(false)
		time.Sleep(2 * longestFailedWait)
		wantToken(t, c, strconv.FormatInt(from.fetches.Load()+1, 10), 0)
	})
}

func TestFetchOutlastsItsCallerButHasABound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCache((&issuer{delay: 5 * time.Second}).fetch)
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		_, err := c.get(ctx)
		if e, ok := errors.AsType[*Error](err); !ok || !e.Outage {
			t.Errorf("got %v", err)
		}
		wantToken(t, c, "1", 2*time.Second)

		began := time.Now()
		_, err = newCache((&issuer{delay: time.Hour}).fetch).get(t.Context())
		if !errors.Is(err, context.DeadlineExceeded) || time.Since(began) != fetchTimeout {
			t.Errorf("got %v after %s", err, time.Since(began))
		}
	})
}

func TestRejectedTokensAreReplacedEverLessOften(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		from := new(issuer)
		c := newCache(from.fetch)
		first := wantToken(t, c, "1", 0)
		if !c.rejected(first) || c.rejected(wantToken(t, c, "2", 0)) || !c.rejected(first) {
			t.Error("only the first token should have been replaced at once")
		}
		for range 600 {
			time.Sleep(time.Second)
			token, err := c.get(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			c.rejected(token)
		}
		if n := from.fetches.Load(); n < 10 || n > 40 {
			t.Errorf("600 rejections in ten minutes have made %d fetches", n)
		}
	})
}
