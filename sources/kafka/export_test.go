package kafka

import "github.com/tidemark-cdc/tidemark/pipeline"

// WarnOfOpenTransactionsAtOnce makes a feed's readers warn of an open transaction the second time that they see it.
func WarnOfOpenTransactionsAtOnce(f pipeline.Feed) { f.(*feed).source.openTransactionGrace = 0 }
