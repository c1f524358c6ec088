_target_: tsgen.datasets.stocks.Stocks
name: stocks
