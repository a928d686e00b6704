"""The sentences whose vectors tell people and printed matter from the photos that make a cover.

Snacks' photos are nearly all of food. Words carry the heads to the scenes that they lack.
"""

ORDINARY = [
    *("food", "a plate of food", "a dish in a restaurant", "a dessert", "a cake", "a drink"),
    *("a wedding cake", "a birthday cake", "a picnic spread on a blanket", "a buffet", "fruit"),
    *("vegetables", "a sandwich", "a burger", "a pizza", "sushi", "meat on a grill", "bread"),
    *("a bowl of soup", "a salad", "sweets", "ice cream", "a cup of coffee", "a cocktail"),
    *("a glass of beer", "a bottle of wine", "a packet of snacks", "a hand holding food"),
    *("a table set for dinner", "the interior of a restaurant", "an empty dining room", "a bar"),
    *("a terrace with tables", "a kitchen", "a shop front", "a market stall", "shelves in a shop"),
    *("a hotel room", "a bathroom", "a swimming pool", "a lobby", "an empty stage", "a building"),
    *("a street", "a church", "a monument", "a statue", "a city at night", "a landscape"),
    *("a beach", "a garden", "a park", "a sunset", "flowers", "a plant", "a dog", "a cat"),
    *("an animal", "a bird", "a car", "a boat", "a toy", "furniture", "a painting", "an object"),
    *("a musical instrument", "a product on a white background", "clothes on a hanger", "shoes"),
    *("a pet's face", "a wild animal", "a farm animal", "a fish", "an insect", "a forest"),
    *("mountains", "a lake", "the sea", "the sky", "a desert", "snow", "a field", "a road"),
    *("a bridge", "a skyline", "a house", "a castle", "ruins", "a museum hall", "a living room"),
    *("an office", "a gym with machines", "a theatre's seats", "a stadium", "a wall", "a door"),
    *("a fire", "fireworks", "lights", "a pattern", "a texture", "a tool", "a machine", "a bag"),
    *("an electronic device", "stationery", "jewellery", "a bicycle", "a train", "rubbish"),
]
PEOPLE = [
    *("a person", "a man", "a woman", "a child", "a baby", "a boy", "a girl", "an old man"),
    *("an old woman", "a face", "a selfie", "a portrait of a person", "a couple", "a family"),
    *("a group of people", "friends posing together", "a crowd of people", "people at a party"),
    *("a person eating", "a child eating", "a person drinking", "a person holding food"),
    *("people sitting at a table", "people having a picnic", "people cutting a cake"),
    *("a bride and groom", "guests at a wedding", "a band playing on stage", "a singer"),
    *("a musician", "people dancing", "a chef cooking", "a waiter", "a person at work"),
    *("a person giving a speech", "people playing sport", "a team", "a person in a costume"),
    *("a tourist posing in front of a monument", "people on a beach", "a person walking"),
]
PRINTED = [
    *("a menu", "a restaurant menu with prices", "a menu board", "a chalkboard menu", "a receipt"),
    *("a printed bill", "a price list", "a page of text", "a document", "a handwritten note"),
    *("a flyer", "a poster with text", "an advertisement", "a coupon", "a business card"),
    *("a screenshot", "a website", "a qr code", "a logo", "a notice with opening hours"),
    *("a ticket", "a nutrition label", "a meme with a caption"),
]
