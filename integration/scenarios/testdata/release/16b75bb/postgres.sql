CREATE SCHEMA tidemark;
CREATE TABLE public.logged (
    id text NOT NULL,
    doc jsonb NOT NULL
);
CREATE TABLE public.orders (
    id text NOT NULL,
    doc jsonb NOT NULL
);
CREATE TABLE public.users (
    id text NOT NULL,
    n integer,
    pin text
);
CREATE TABLE tidemark.findings (
    walk bigint NOT NULL,
    key bytea NOT NULL,
    verdict text NOT NULL
);
CREATE TABLE tidemark.gaps (
    stream text NOT NULL,
    id bigint NOT NULL,
    gap json NOT NULL
);
ALTER TABLE tidemark.gaps ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME tidemark.gaps_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE tidemark.lanes (
    stream text NOT NULL,
    lane integer NOT NULL,
    epoch bigint NOT NULL,
    state json
)
WITH (fillfactor='20');
CREATE TABLE tidemark.met (
    walk bigint NOT NULL,
    key bytea NOT NULL,
    verdict text
);
CREATE TABLE tidemark.migrations (
    version integer NOT NULL,
    applied_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE tidemark.parked (
    number bigint NOT NULL,
    stream text NOT NULL,
    key text NOT NULL,
    target text NOT NULL,
    collection text NOT NULL,
    whole boolean NOT NULL,
    event bytea NOT NULL,
    reason text NOT NULL,
    parked_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL
);
ALTER TABLE tidemark.parked ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME tidemark.parked_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE tidemark.requests (
    stream text NOT NULL,
    request json NOT NULL
);
CREATE TABLE tidemark.streams (
    name text NOT NULL,
    epoch bigint NOT NULL,
    owner text NOT NULL,
    expires_at timestamp with time zone NOT NULL,
    report json NOT NULL
);
CREATE TABLE tidemark.tables (
    name text NOT NULL,
    incarnation text DEFAULT ''::text NOT NULL,
    mapped json DEFAULT '{}'::json NOT NULL
);
CREATE TABLE tidemark.walks (
    number bigint NOT NULL,
    stream text NOT NULL,
    target text NOT NULL,
    id text NOT NULL,
    mode text NOT NULL,
    state text DEFAULT 'comparing'::text NOT NULL,
    checked bigint DEFAULT 0 NOT NULL,
    swept integer DEFAULT 0 NOT NULL,
    place bytea,
    found json DEFAULT '{}'::json NOT NULL
);
ALTER TABLE tidemark.walks ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME tidemark.walks_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
INSERT INTO public.logged VALUES ('0', '{"n": 0, "_id": 0}');
INSERT INTO public.logged VALUES ('1', '{"n": 0, "_id": 1}');
INSERT INTO public.logged VALUES ('2', '{"n": 0, "_id": 2}');
INSERT INTO public.logged VALUES ('3', '{"n": 0, "_id": 3}');
INSERT INTO public.logged VALUES ('4', '{"n": 0, "_id": 4}');
INSERT INTO public.orders VALUES ('0', '{"n": 0, "_id": 0}');
INSERT INTO public.orders VALUES ('1', '{"n": 0, "_id": 1}');
INSERT INTO public.orders VALUES ('2', '{"n": 0, "_id": 2}');
INSERT INTO public.orders VALUES ('3', '{"n": 0, "_id": 3}');
INSERT INTO public.orders VALUES ('4', '{"n": 0, "_id": 4}');
INSERT INTO public.orders VALUES ('9', '{"_id": 9, "noise": "2Yd+zm02iqwab0GexifHaxv7H6N8QaEepGrdakjYlHRNLlZvjd1480z0kp71T2Ndq6OENo2MhULcuKmUaO994yyEDsPA/VgSQ86j6CihXHDOmn87WfmiquPrKMtnDw6XGBvhiNzyD4/Y0QAfeHwXBO9xGh7VZqJraLXGh4WCkmSYTOFyUDLsOFW5cNPsvxS9uSFvQbvF2pi32vxk3raEEJ9EU2fuDG9W0+Wb3vQj6IRFbVYZi4cqZarcj4KeDONcMUpCo5+KvyWndaSBDdIKgNqGsAEd6yG73zG1KCu8PZo4e/24S1bl2HCqX6JsoBw4Dgz+QoIeaKq6NAr5Ynm/AYN/7+UnnPyeDkJ7Aen6SaMeTLEmkMr7eqD+gbNMf4BQqUkRyJHusiUUvbIPlnWuJezJf8JQyKwTANDpN6FSpP0+AcPZBoZcbzdJHl8K5Locqs+baKUmfGxfwIfLcN9bUW7M8bupxShOQpFz0TQlNJpf9Mj9ZR4XWu63T1p36V07IUc+iTYvRptzrMbDVlgloNUPUfluciNH1ytZuCJ9RQahztI53pWfdr9atYyOYeuQDHLuflMzFVTc92qgqhpNxDPxVygq+kQN+2earA3Al2nmHR+yN83ohpOKdbERpS1GyMg5SS2jszO7Jdd7s59AxV5IkFIeU7YNU4KJjISeWr5ijYLPfs1GkT6DFJpfL+tn6LNZUlKzkDhtBiQMHgi1eBd+1wOBCGQdSZr2a+0RLnjmhYFSSKeilwniAHuHJwuxWfUMK/PbiX9g7t3HCOLXX45qzmuiU2WiUzLVN7le74Din3nH6tHxSRLyOKVtWXNpCPP+Gth6l+jCzYnYpHme7/sUQyC4RyA/CSnXEzb99bDdLsVgMEaVDGTsD5lou6ohL6SIPfru3O/3DpC48wA4V3in/Mwql2gfvcQAtpuYO55kPP8oNtF46BX3YZqqFXofKskxL9+CMYGbwgzLyCzqhkQ3Tos0tOsbXBfDmYdjGZ19KUEm06n8zP5WhRKiQrNWGHz3bjTALjM5duTvBIy+PeXm5tMesc+2S/RMyTk1i17z+Fi4fOslgf5ESJgaIxY1ZcZ/RyazoO1vJKpcAfpEw+GPU2Z2BYOkufOD3DI9CTXDJn4rpY/7S8fO+avitcIjvX0lsFNdfH2B7dmv7OxcvQ1MJQaap8WqfBW46qldGfj2w//tET33ZeYoPf2YcsM+efWOzhagCKkrcsaOKaTbsqiAgMVxQAJ2FtmmaTUBY41gcL5KqMsG1H5U1rVXwAnpMluv3f8gz0xX1bGoN7p3npTy456PkSYMoFwqCzEdlHH5rG8x1HJFjQsY5R201/lIRl+Dw1vDWaxQPH4vc6oUULs/HZNOaGjFAoM96n1GgVy+7ZmqzneghzNL22qF+ykpB/KB3/HCUuXh61/I7TfkDsQxNRGBigDCEVgCFNE9c2VilOu9cT2u/9dL13NCfebGDjCpquD1Vj0YjtAmXxsnleslU71c90l0VaqA1kjMdYSBUURiWadpETMzqlal4sRdsTSO3Eiu/8lWcPGXwp1kWKB1/4cgGodC7YtP6gqJGimD+sTjhb+TAtYa69k/uRm9b12AWjteLaA10hKwCfaxNFd4RFEuvnDlnH7d+/lg6hMjYbfpx4vwABC1OHL01dFutV/N/nnXVR72tkyeEzkocQ9EQk1Ucr7vH8ZrOYkpEol76Cr6c/aOZA3RCNMurOgKCCqwjjDfUfG2T7WPTqUIzDFiomnwVPXwNO8l/LBVohyg8vYtgttmMJb1/U0wEHfm0GWQh1SpuUVNgFEQlEfRzDe9Xi/i+TCFyAZ7aaenU2fXOkzDT4igTuDjeI0QHYnZn34SiFtZuAWQodFo5UyXmCf6H4hio6ClyTF8H01Xuv68ikSLDeCT4TboRsM8DI0ioyDI+qcx2OKFh4VlX7lw1bFOD7tnrIR84kFK+/4K1ovoCY/5wLk/xlelJzbMcjrYSejt3huGNgiDlnTvBbAofSW5iBKBzU/DiB12I3zuyE54CbcnXo3LgFMjDc5iTe2uL/g0LqNVaAJ92tWoGJkkkstgs8JC8b4nsn0kUuqoI81Vstn0dH7p2Z7/LvAKSPjep9QwcYuJSQPL0Gxzl9JTa9JbR+7sJjltpXzXUxQg5Xznyy+Qc30Xlg6Ut4KPohthsvr+72Z/ieW3iVlT6a6cqvUhAr1rxKWUlB/yEsheSkdy0eI2s2h8NDBC9qYJ/V+GByFDeN2abcHuyQB9I9GcubzW/NmZa76BU/Gngohf0O6ZDRAL7NrCm+OUpV6I5u8hMMuIuYloEJ0F4vtFISzBWHLlQk4krY6yJc6NZrtytCRZObea+hXqVnWWFrp+Iw9vJ4xCBy/mMa8z9rdOkBM6cu7JkJsMjJhN8XYFBBcIGeablYWTCEiB2GfOnbYn5G/y0lMp6BUrv8r6604gPr0Hk5oRldA2s/pnESU/ZYbF9Ml5RS6658M56Tbu9tV4SJKk6cwPbFcd0Q04hJKfClm8L8nTQBF/6VRFToSzXvQqD6wVeVTc11oal2x3YkIZRVgrYhe2DuuTRUx+sKHPJ3xvfRpxDo4pRN9vrPIRJkhbngh6GyyXGsr48xCidIbhn4G2krbaUgD1udt5j+QwUyD8ZjLm3if18cmXE/pZ+ui+EGYYCwgLksihX7lYNzg14Q4PNgzigcji77A2IUtcYKhOqArsXK/XlGvs/vdYTuBUm3vgU7GdpdE9nc3wMoHa0JVc3zwlWtHdtk+AmgFNINjbeKae+gLfH+omwbrLpp+Gt3gBmaDcvPfPhFiHw4cn579vfbBKdFibtQoD7pn+vYIEbQ4b/WIAQX16QKKvrb6BXEALfxyMRAhI5rGVlMl4gUZwsmk+8Zw8B5UCYgUFvo1tO1pj7fep0097MeUj+5OG3ZyJ8sa2ueesHbyt3HrWeAnkA4bjWc1x42MVHiu9QZfNzyeqUuLU+DYsE7AYQbZaDfaZicYG1mF4Ku88lfS5UCDF8lXIKWu2x/x8yhd93Loc/7BfxdhlvCbbswrBR0SIn4Lk1JLvuF4zcU4S4Xhd0L+gNSiHADakqHqbx7s7gsPOMaWoj2gLN27DaNkwYllu8GFQJ0aYJeBmH5Mph1lEMIrWdGJWyd/J4jhrUgTBBtjbnF7+/wvMriWXnD5+4gh20vS3eBIx+NnJgk5Xzz7alMkGiXq7c02qcgssJph50WY+/ApUFJ8ydIiKUNtu1kiswtHZoNGNyh1TXdItsvwwnsCCi0/nhLBq/K0pILPBrwW4CGP5b0dtT4w8tZ1KJ6U9PSwq+PT/rW8uj6I8cc0Ad1XiBsJndAGTI+LrhQStmQ5OAUuhZQReb+DcQ2G2fB0vyirqu4IMLnQYppcW+mn7+OFBGoqqMKk9vorxSU/yFubjKstnakr+FJaMYrqIpuhEEl6HdlXJqVHymI1q1sJc6kMGrqUtjAnfOLzlWRt6dulT255K+KR9nrKSExI6+Bk3y+zJpxgJwxxkzj6aHTIbxSdvqIB4FkZDhXc4MGHj+UCnB3mzLVMmgn8uxYC8+bPnOryd93tTZ+x9+dFhw68Ng+eMc0r33KTxS1xnUCCOqpMEwarXUfxK32iooq+KJsAveoaMO5C8ej+D084YhvnJsFTZm+2glThtop2nqOkIeIbk1Jv2W6vKyYSsTJPG3QODh9FPgETV7yTTskr9pVCPD/pPuY9sRev0wQDX++pKFPfZm6oO4ycc2KhYsevQEcQ46QAoBFGIsN6kYBqYusxA9hkmVBn2vgkumI7CXu8/Z3XOIZUbIGSz8kHbET6m8gGM7fKipL2B7c7lvIph07jsnDHZXNrnWVJ07XklNMfGbRdOR9+3KhlNknE/wjAFXTWOdi0wRVJYXsjzqYOnO+RzEPXq0fGVoY6xTbEGNwyUWfkgh3ngUc9vnd6pq/eSBpPCUZQ7gWOCiClGLSJG93aDIpgbSq/10UcGqM3QyLmqnNMEIlGPNOj/XDfx"}');
INSERT INTO public.users VALUES ('0', 0, '78434cda30225a7e667309c1ce3ca108e9d1b050979c8c9a32173027c83d2202');
INSERT INTO public.users VALUES ('2', 0, '78434cda30225a7e667309c1ce3ca108e9d1b050979c8c9a32173027c83d2202');
INSERT INTO public.users VALUES ('3', 0, '78434cda30225a7e667309c1ce3ca108e9d1b050979c8c9a32173027c83d2202');
INSERT INTO public.users VALUES ('4', 0, '78434cda30225a7e667309c1ce3ca108e9d1b050979c8c9a32173027c83d2202');
INSERT INTO public.users VALUES ('5', 0, '78434cda30225a7e667309c1ce3ca108e9d1b050979c8c9a32173027c83d2202');
INSERT INTO public.users VALUES ('6', 0, '78434cda30225a7e667309c1ce3ca108e9d1b050979c8c9a32173027c83d2202');
INSERT INTO public.users VALUES ('7', 0, '78434cda30225a7e667309c1ce3ca108e9d1b050979c8c9a32173027c83d2202');
INSERT INTO tidemark.lanes VALUES ('shop/readmodel', 0, 1, '{"format":2,"hash":1,"of":1,"applied":0,"position":"0:826B341E730000001A:26","time":"1798577779.25","through":"1798577779.25","source":"replica set rs 6b341e70ee2193be8d86d0ed","notes":{"format":1,"cluster":"6b341e70ee2193be8d86d0ed","uuids":{"shop.orders":"dea789ec8c4e48bca0cfd5c3555e5205","shop.users":"05704bf8c4d5430a9b0c47456e2f5e2d"}},"revision":13,"plan":{"format":1,"targets":{"orders":{"mapping":"default","incarnation":"c92937f6-1a91-4077-933c-51196ef0182f"},"users":{"mapping":"4cfac4a6c9805529","incarnation":"c3bc243e-92d5-4680-af7e-e4073070797c"}},"walks":[{"id":"ZW5SVMXDJK2YVPQYMWWFE26VXQ","target":"users","mode":"copy","stale":true,"begun":true,"collection":"users","cursor":"ARAHAAAA","done":8,"total":40}],"copied":14}}');
INSERT INTO tidemark.lanes VALUES ('log/readmodel/cdc.shop.orders-0', 0, 1, '{"format":2,"hash":1,"of":1,"applied":5,"position":"0:0000000000000008:0","time":"1798577779.25","through":"0.0","token":"8","source":"kafka:j4xhNpytJyhoZouddW4t2Q/Kp6-d2h3QMOeWfwg0abaJQ","notes":{"v":1,"source":"kafka:j4xhNpytJyhoZouddW4t2Q/Kp6-d2h3QMOeWfwg0abaJQ","partitions":1,"next":8,"time":"1798577779.25","trail":{"format":"tidemark"}},"revision":1,"plan":{"format":1,"targets":{"logged":{"mapping":"default from [\"orders\"]","incarnation":"5c6be0d7-ab8e-4231-9ec2-7a8322438483"}}}}');
INSERT INTO tidemark.migrations VALUES (1, '2026-12-29 20:56:19.241917+00');
INSERT INTO tidemark.migrations VALUES (2, '2026-12-29 20:56:19.241917+00');
INSERT INTO tidemark.parked OVERRIDING SYSTEM VALUE VALUES (1, 'shop/readmodel', '1', 'users', 'users', false, '\x8f00000010666f726d61740001000000026f700005000000636f707900026d617463680006000000757365727300026461746162617365000500000073686f700002636f6c6c656374696f6e0006000000757365727300026b657900020000003100106964000100000011636c75737465725f74696d650019000000731e346b0974696d650038f196c3a201000000', 'the copy of _id 1 in shop.users at 1798577779.25 cannot be applied: write the table "users": field "n" holds "one" (string), which column "n" (integer) cannot take: it is not a number as JSON spells one, without spaces, separators, a plus or leading zeros', '2026-12-29 20:56:21.026781+00');
INSERT INTO tidemark.streams VALUES ('shop/readmodel', 1, '', '-infinity', '{"format":1,"state":"stopped"}');
INSERT INTO tidemark.streams VALUES ('log/readmodel/cdc.shop.orders-0', 1, '', '-infinity', '{"format":1,"state":"stopped"}');
INSERT INTO tidemark.tables VALUES ('public.orders', 'c92937f6-1a91-4077-933c-51196ef0182f', '{"":["id","doc"]}');
INSERT INTO tidemark.tables VALUES ('public.users', 'c3bc243e-92d5-4680-af7e-e4073070797c', '{"":["id","n","pin"]}');
INSERT INTO tidemark.tables VALUES ('public.logged', '5c6be0d7-ab8e-4231-9ec2-7a8322438483', '{"":["id","doc"]}');
SELECT pg_catalog.setval('tidemark.gaps_id_seq', 1, false);
SELECT pg_catalog.setval('tidemark.parked_number_seq', 1, true);
SELECT pg_catalog.setval('tidemark.walks_number_seq', 1, false);
ALTER TABLE ONLY public.logged
    ADD CONSTRAINT logged_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.orders
    ADD CONSTRAINT orders_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.users
    ADD CONSTRAINT users_pkey PRIMARY KEY (id);
ALTER TABLE ONLY tidemark.findings
    ADD CONSTRAINT findings_pkey PRIMARY KEY (walk, key);
ALTER TABLE ONLY tidemark.gaps
    ADD CONSTRAINT gaps_pkey PRIMARY KEY (stream, id);
ALTER TABLE ONLY tidemark.lanes
    ADD CONSTRAINT lanes_pkey PRIMARY KEY (stream, lane);
ALTER TABLE ONLY tidemark.met
    ADD CONSTRAINT met_pkey PRIMARY KEY (walk, key);
ALTER TABLE ONLY tidemark.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (version);
ALTER TABLE ONLY tidemark.parked
    ADD CONSTRAINT parked_pkey PRIMARY KEY (number);
ALTER TABLE ONLY tidemark.requests
    ADD CONSTRAINT requests_pkey PRIMARY KEY (stream);
ALTER TABLE ONLY tidemark.streams
    ADD CONSTRAINT streams_pkey PRIMARY KEY (name);
ALTER TABLE ONLY tidemark.tables
    ADD CONSTRAINT tables_pkey PRIMARY KEY (name);
ALTER TABLE ONLY tidemark.walks
    ADD CONSTRAINT walks_pkey PRIMARY KEY (number);
CREATE UNIQUE INDEX parked_stream_key_target_collection_case_idx ON tidemark.parked USING btree (stream, key, target, collection, (
CASE
    WHEN whole THEN number
    ELSE (0)::bigint
END));
CREATE INDEX walks_stream_target_idx ON tidemark.walks USING btree (stream, target);
ALTER TABLE ONLY tidemark.findings
    ADD CONSTRAINT findings_walk_fkey FOREIGN KEY (walk) REFERENCES tidemark.walks(number) ON DELETE CASCADE;
ALTER TABLE ONLY tidemark.gaps
    ADD CONSTRAINT gaps_stream_fkey FOREIGN KEY (stream) REFERENCES tidemark.streams(name) ON DELETE CASCADE;
ALTER TABLE ONLY tidemark.lanes
    ADD CONSTRAINT lanes_stream_fkey FOREIGN KEY (stream) REFERENCES tidemark.streams(name) ON DELETE CASCADE;
ALTER TABLE ONLY tidemark.parked
    ADD CONSTRAINT parked_stream_fkey FOREIGN KEY (stream) REFERENCES tidemark.streams(name) ON DELETE CASCADE;
ALTER TABLE ONLY tidemark.requests
    ADD CONSTRAINT requests_stream_fkey FOREIGN KEY (stream) REFERENCES tidemark.streams(name) ON DELETE CASCADE;
ALTER TABLE ONLY tidemark.walks
    ADD CONSTRAINT walks_stream_fkey FOREIGN KEY (stream) REFERENCES tidemark.streams(name) ON DELETE CASCADE;
