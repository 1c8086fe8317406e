-- Shows the query in the variable "statement", its mean time over 50 runs on
-- warm connections, and how many shards it asks by their own account.
\ir show.sql
\o /dev/null
SELECT :'statement' FROM generate_series(1, 5) \gexec
SELECT mark(), clock_timestamp() AS started \gset
SELECT :'statement' FROM generate_series(1, 50) \gexec
SELECT round(extract(epoch FROM clock_timestamp() - :'started') * 1000 / 50, 2) AS time \gset
SELECT cardinality(contacted()) AS asked \gset
\o
\echo 'Time:' :time 'ms.  Shards asked:' :asked'.\n'
