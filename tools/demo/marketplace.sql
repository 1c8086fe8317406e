-- A lookup and a top 20 before and after their indexes, and a duplicate refused.

\echo '== A car marketplace: 200,000 listings, sharded by dealer over 32 shards\n'
CALL make_listings('listing', 200000, 32);
CALL on_shards_of('listing', 'CREATE INDEX ON listing (vin); CREATE INDEX ON listing (make, model, price)');
ANALYZE listing;
SELECT vin FROM listing WHERE dealer_id = 700 AND id = 700 \gset

\set lookup 'SELECT dealer_id, id, make, model, price FROM listing\n   WHERE vin = ' :'vin' ' AND status = ''active'''
\set cheapest 'SELECT dealer_id, id, price FROM listing\n   WHERE make = ''Kia'' AND model = ''108'' ORDER BY price LIMIT 3'

\echo 'Each shard has a B-tree on the VIN, but nothing says which shard to ask.\n'
\set statement :lookup
\ir measure.sql

\echo 'A global index does.\n'
\set statement 'CREATE UNIQUE INDEX listing_vin ON listing USING global (vin) WHERE status = ''active'''
\ir show.sql
CALL wait_ready();
\set statement :lookup
\ir measure.sql
\set statement 'EXPLAIN (ANALYZE, BUFFERS OFF, COSTS OFF, TIMING OFF, SUMMARY OFF)\n   ' :lookup
\ir show.sql

\echo 'A dealer on another shard cannot list the same car.\n'
\set statement 'INSERT INTO listing (dealer_id, id, vin, status)\n   VALUES (3, 900000, ' :'vin' ', ''active'')'
\set expected 23505
\ir refused.sql

\echo '\nThe cheapest cars of one model, before and after an index that covers the query.\n'
\set statement :cheapest
\ir measure.sql
\set statement 'CREATE INDEX listing_price ON listing USING global (make, model, price)\n   WITH (mode = ''async'', max_staleness = ''1s'')'
\ir show.sql
CALL wait_applied();
\set statement :cheapest
\ir measure.sql
