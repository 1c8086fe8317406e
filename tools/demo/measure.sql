-- Shows the query in the variable "statement", its mean time over 20 runs on
-- warm connections, and how many shards it asks by their own account.
\ir show.sql
\o /dev/null
SELECT :'statement' FROM generate_series(1, 2) \gexec
SELECT mark(), clock_timestamp() AS started \gset
SELECT :'statement' FROM generate_series(1, 20) \gexec
SELECT round(extract(epoch FROM clock_timestamp() - :'started') * 1000 / 20, 2) AS time \gset
SELECT cardinality(contacted()) AS asked \gset
\o
\echo 'Time:' :time 'ms.  Shards asked:' :asked'.\n'
